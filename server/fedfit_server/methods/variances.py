"""A step in a parameter of spread, which may end at exactly zero."""

_NEGLIGIBLE = 1e-4
"""Of the whole variance. It would take 200 million rows or groups to tell this from none."""


def scaled(variance: float, whole: float, factor: float) -> float:
    """The variance that multiplies the `whole`, of which it is a part, by this factor."""
    new = variance + whole * (factor - 1)
    return new if new > _NEGLIGIBLE * whole * factor else 0


def newton(variance: float, whole: float, slope: float, bend: float) -> float:
    """From a loss's first and second derivative.

    A likelihood is close to a·log(v) + b/v in a whole variance v, and far from a parabola. So
    the step goes to the least of that curve.
    """
    b, a = whole * bend + slope, whole * bend + 2 * slope
    factor = min(max(b / a, 1e-3), 10) if min(a, b) > 0 else 10 if slope < 0 else 1 / 4
    return scaled(variance, whole, factor)

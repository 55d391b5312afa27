"""Least squares by restricted maximum likelihood. Variances are multiples of the residuals'."""

from fedfit_server.methods import variances
from fedfit_server.methods.mixed.marginal import Marginal, Standing

_MOST = 1e11
"""Times a typical group's rows. Beyond it, rounding takes the information on the intercept."""


def stand(at: Marginal, before: Standing | None) -> Standing:
    """At the optimum, the groups' and the rows' mean squares agree (Schall 1991).

    With groups of one size, the rows' over the groups' is linear in the variance. So secants on
    that ratio need few steps, from any start.
    """
    problem, theta = at.frame.problem, at.moved(at.step)
    of_groups, of_rows, residual = _mean_squares(at)
    if residual <= problem.resolution**2:
        return Standing(at, theta, 0, float(at.variance > 0), at.inverse, 0)
    factor = of_groups / of_rows
    if before and abs(moved := at.variance - before.at.variance) > 1e-9 * at.whole:
        groups_before, rows_before, _ = _mean_squares(before.at)
        slope = (1 / factor - rows_before / groups_before) / moved * at.whole
        if 0.02 < slope * factor < 50:
            factor = 1 + (1 - 1 / factor) / slope
    variance = at.cautious(variances.scaled(at.variance, at.whole, max(factor, 0)))
    most, obstacle = _MOST * at.numbers["groups"] / problem.rows, ""
    if min(variance, at.variance) >= most:
        obstacle = "Within groups the response does not vary, or the terms fit it exactly."
    gain = (variance - at.variance) ** 2 * at.numbers["precision2"] / 4
    return Standing(at, theta, min(variance, most), gain, at.inverse, residual, obstacle=obstacle)


def _mean_squares(at: Marginal) -> tuple[float, float, float]:
    """Of the groups, of the rows, and of both: at the best coefficients, and never zero."""
    step, spare = at.step, at.frame.problem.rows - len(at.step)
    squares = max(at.numbers["squares"] + float(at.gradient @ step), 1e-200)
    between = at.numbers["group_squares"] + float(step @ (at.between @ step - 2 * at.cross))
    between, within = max(between, 1e-30 * squares), squares - at.variance * between
    of_rows = max(within, 1e-30 * squares) / max(spare - at.variance * at.spare, 1e-9)
    return between / at.spare, of_rows, squares / spare

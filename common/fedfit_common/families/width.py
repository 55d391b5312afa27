"""A loss's threshold or bandwidth, which may change on the way to the optimum."""

import math
from dataclasses import dataclass

from fedfit_common.schema import Array

TIED = 0.15
"""With more rows than this off an exact fit, they are data and not a few outliers."""
NARROWING = 4
EXACT = 1e-8
"""The bandwidth, in residual scales, that stands for zero. The check loss is then within
0.4 bandwidths of its least value."""


@dataclass(frozen=True)
class Residuals:
    """What a rough fit found."""

    scale: float
    rows: int
    size: int
    """The number of coefficients that the data must pay for."""
    off_fit: float | None
    """If the scale collapsed because most residuals are exactly zero, the share of the others."""
    spread: float
    """Of the response itself."""
    finest: float
    """The narrowest width that rounding allows."""
    penalised: bool

    def smoothing(self, scale: float | None = None) -> float:
        """The usual bandwidth."""
        share = min((self.size + math.log(self.rows + 1)) / self.rows, 1)
        return (scale or self.scale) * math.pow(share, 0.4)


class Width:
    """A given width. A nearly kinked loss is reached from a smoother one, by narrowing `value`
    to `goal`. Families extend it with their own choice."""

    automatic = False
    ladder: Array | None = None
    """Thresholds t at which it needs the sum of min(r²/t², 1), to `settle`."""

    def __init__(self, given: float, estimand: str, residuals: Residuals | None = None) -> None:
        self.given = self.value = self.goal = given
        self.estimand = estimand
        self.tied = False
        """Whether the fit passes exactly through many rows."""
        if residuals:
            self.goal = max(given or EXACT * residuals.scale, residuals.finest)
            self.tied = residuals.off_fit is not None and not given
            self.value = max(residuals.smoothing(), self.goal)

    @property
    def reported(self) -> float:
        return self.value if self.automatic else self.given

    def narrow(self) -> None:
        self.value = max(self.value / NARROWING, self.goal)

    def settle(self, tails: Array) -> None: ...

    def widen(self, weight: float, scale: float) -> bool:
        """Given the mean curvature weight and the residuals' scale at `value`. Did it move?"""
        return False

    def review(self, weight: float) -> None:
        """After a stage of narrowing, given the mean curvature weight there."""

"""The check loss, and the choice of its bandwidth."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from fedfit_common.families.base import Family
from fedfit_common.families.loss import Loss
from fedfit_common.families.width import NARROWING, Residuals, Width
from fedfit_common.schema import Array

_TAIL_ROWS = 4
_KERNEL_REACH = 12
"""In bandwidths. The cap also keeps weights clear of subnormal numbers, which are slow."""


class Quantile(Loss):
    """The check loss r·(quantile − 1[r ≤ 0]), smoothed by a Gaussian kernel if bandwidth > 0."""

    title = "Quantile"
    aim = "the median, or other quantiles"
    estimand = "the conditional quantile"
    robust = uneven = kinked = True

    kind: Literal["quantile"] = "quantile"
    quantile: float = Field(gt=0, lt=1)
    bandwidth: float = Field(ge=0)

    def rho(self, r: Array, psi: Array) -> Array:
        return r * psi + self.bandwidth**2 * self.weight(r) if self.bandwidth else r * psi

    def psi(self, r: Array) -> Array:
        if not self.bandwidth:
            return self.quantile - (r <= 0).astype(np.float64)
        from scipy.special import ndtr  # slow to import, and only this loss needs it

        below: Array = ndtr(r / -self.bandwidth)
        return self.quantile - below

    def weight(self, r: Array) -> Array:
        if not self.bandwidth:
            return np.zeros_like(r)
        u: Array = np.minimum(np.abs(r) / self.bandwidth, _KERNEL_REACH)
        return np.exp(u * u / -2) / (self.bandwidth * math.sqrt(2 * math.pi))

    def prox(self, r: Array, step: float) -> Array:
        """Of the unsmoothed loss."""
        return np.asarray(r - r.clip(step * (self.quantile - 1), step * self.quantile))

    @property
    def reach(self) -> float:
        return _KERNEL_REACH * self.bandwidth

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> list[Family]:
        levels, given = np.atleast_1d(settings["quantile"]).tolist(), settings["bandwidth"]
        bandwidth = math.inf if given == "auto" else given
        return [cls.model_construct(quantile=level, bandwidth=bandwidth) for level in levels]

    @property
    def level(self) -> float:
        return self.quantile

    @property
    def width(self) -> float:
        return self.bandwidth

    def at_width(self, width: float) -> Self:
        return self.model_copy(update={"bandwidth": width})

    def choose_width(self, residuals: Residuals | None) -> Width:
        assert residuals is not None
        return Bandwidth(self, residuals)

    def published_width(self, scale: float, rows: int, size: int) -> float:
        return 0

    def starts_at(self, spread: float) -> bool:
        return False

    def shift(self, scale: float) -> float:
        return scale * NormalDist().inv_cdf(self.quantile)

    @property
    def score_variance(self) -> float:
        return self.quantile * (1 - self.quantile)

    def kernel(self, residuals: Residuals | None) -> Self:
        """A density needs some smoothing."""
        return self.at_width(max(self.bandwidth, residuals.smoothing() if residuals else 0))

    def informative(self, weights: Array) -> Array:
        """Only the rows within the kernel tell of the density."""
        return np.minimum(math.sqrt(math.pi) * self.bandwidth * weights, 1)

    @property
    def fewest_rows(self) -> float:
        return _TAIL_ROWS / min(self.quantile, 1 - self.quantile)


class Bandwidth(Width):
    def __init__(self, loss: Quantile, residuals: Residuals) -> None:
        smoothed = " of the response, smoothed by a normal kernel" * (loss.bandwidth > 0)
        super().__init__(loss.bandwidth, loss.estimand + smoothed, residuals)
        self._quantile, self._residuals = loss.quantile, residuals
        self.automatic = math.isinf(loss.bandwidth)
        if self.automatic:
            self.tied = residuals.off_fit is not None
            stages = 0 if self.tied else 3
            self.goal = max(residuals.smoothing() / NARROWING**stages, residuals.finest)
        # A collapsed pilot says nothing of other quantiles, and may have left rare levels behind.
        self.value = max(residuals.smoothing(residuals.spread if self.tied else None), self.goal)

    def review(self, weight: float) -> None:
        """An automatic bandwidth narrows further only while it is far too wide for the density
        at its quantile, as it is on tied responses or at the steep end of a skewed law."""
        if not self.automatic:
            return
        normal, off_fit = NormalDist(), self._residuals.off_fit
        usual = self._residuals.smoothing(normal.pdf(normal.inv_cdf(self._quantile)) / weight)
        tail = min(self._quantile, 1 - self._quantile)
        surely = off_fit is not None and (tail == 0.5 or off_fit < tail)
        self.tied = surely or self.value > 2.5 * usual
        if not self.tied:
            self.goal = self.value

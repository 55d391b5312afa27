"""Huber's loss, and the choice of its threshold. docs/methods.md gives the rules' sources."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from fedfit_common.families.base import Family
from fedfit_common.families.loss import Loss
from fedfit_common.families.quantile import Quantile
from fedfit_common.families.width import TIED, Residuals, Width
from fedfit_common.schema import Array

_CLASSICAL = 1.345
_TAIL_ROWS = 30
_WIDEST_LAW = 6
"""Errors whose standard deviation is this many robust scales still count as having a mean."""
_CENTRE = "a robust centre, which is the conditional mean only if errors are symmetric"


class Huber(Loss):
    """r²/2 for |r| ≤ threshold, and a straight line beyond."""

    title = "Huber"
    aim = "the mean, safe from outliers"
    estimand = _CENTRE
    robust = True

    kind: Literal["huber"] = "huber"
    threshold: float = Field(gt=0)

    def rho(self, r: Array, psi: Array) -> Array:
        return psi * (r - psi / 2)

    def psi(self, r: Array) -> Array:
        return r.clip(-self.threshold, self.threshold)

    def weight(self, r: Array) -> Array:
        """A soft step: two sums under 0/1 weights can differ by exactly one row."""
        u = np.minimum(np.abs(r) / self.threshold, 1e6) ** 2
        u *= u
        return np.asarray(1 / (1 + u * u))

    def prox(self, r: Array, step: float) -> Array:
        return r - step * self.psi(r / (1 + step))

    @property
    def reach(self) -> float:
        return self.threshold

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> list[Family]:
        given = settings["threshold"]
        return [cls.model_construct(threshold=math.inf if given == "auto" else given)]

    @property
    def width(self) -> float:
        return self.threshold

    def at_width(self, width: float) -> Self:
        return self.model_copy(update={"threshold": width})

    def choose_width(self, residuals: Residuals | None) -> Width:
        if residuals and math.isinf(self.threshold):
            return Threshold(residuals)
        return Width(self.threshold, _CENTRE, residuals)

    def published_width(self, scale: float, rows: int, size: int) -> float:
        return _for_prediction(scale, rows, size) if math.isinf(self.threshold) else self.threshold

    def starts_at(self, spread: float) -> bool:
        return spread / 2 <= self.threshold < math.inf

    def smooth(self) -> tuple[Family, float]:
        return Quantile(quantile=0.5, bandwidth=0.8 * self.threshold), 2 * self.threshold


class Threshold(Width):
    """Set for prediction. Without a penalty it then rises to reach the mean, if there is one."""

    automatic = True

    def __init__(self, residuals: Residuals) -> None:
        rows, off_fit = residuals.rows, residuals.off_fit
        scale = residuals.spread if (off_fit or 0) > TIED else residuals.scale
        self._scale, self._rows = scale, rows
        self._allowed = residuals.size + math.log(rows)
        self._ceiling = _for_prediction(scale, rows, residuals.size)
        # More gains nothing under light tails, and one or two rows beyond it would stand out.
        tails = scale * max(NormalDist().inv_cdf(max(1 - _TAIL_ROWS / 2 / rows, 0.5)), _CLASSICAL)
        super().__init__(min(self._ceiling, tails), _CENTRE, residuals)
        self.tied = off_fit is not None and off_fit <= TIED
        if self.tied:  # the pilot may have left rare levels behind
            self.value = max(residuals.smoothing(residuals.spread), self.goal)
        if not residuals.penalised and not self.tied:
            steps = math.ceil(math.log2(2 * _WIDEST_LAW * math.sqrt(rows) / _CLASSICAL))
            self.ladder = _CLASSICAL * scale * 2.0 ** np.arange(steps + 1)

    def settle(self, tails: Array) -> None:
        """Solve Σ min(r²/τ², 1) = d + log N, without the rows that are gross outliers: those in
        excess of what Chebyshev's inequality allows the widest law."""
        assert self.ladder is not None
        excess = tails - self._rows * (_WIDEST_LAW * self._scale / self.ladder) ** 2
        gross = max(float(excess.max()), 0)
        if gross > max(2.5, self._rows / 5000):
            self.estimand += ". Gross outliers or very heavy tails rule out the mean itself"
            self._ceiling = self.value
            return
        falling = np.minimum.accumulate(np.log(np.maximum(tails - gross, 1e-3)))
        log = np.interp(-math.log(self._allowed), -falling, np.log(self.ladder))
        self.value = self.goal = self._ceiling = math.exp(log)
        self.estimand = Family.estimand + ", gross outliers apart" * (gross > 0.5)

    def widen(self, weight: float, scale: float) -> bool:
        """Under clearly heavy tails, rise as far as leaves some 30 rows beyond."""
        if self.value >= self._ceiling or self.tied:
            return False
        sizes = np.array([NormalDist().inv_cdf(0.5 + (i + 0.5) / 400) for i in range(200)])
        normal = 1 - float(Huber(threshold=self.value / scale).weight(sizes).mean())
        beyond = self._rows * (1 - weight)
        if beyond < max(2 * self._rows * normal, 4 * _TAIL_ROWS):
            return False
        room = math.pow(beyond / (2 * _TAIL_ROWS), 1 / 4)
        self.value = self.goal = min(room * self.value, self._ceiling)
        return True


def _for_prediction(scale: float, rows: int, size: int) -> float:
    """`size` is p + q for a low-rank matrix, else the number of coefficients in use."""
    return scale * max(0.5 * math.sqrt(rows / (max(size, 1) * math.log(rows + 1))), _CLASSICAL)

import math
from typing import Literal

import numpy as np
from pydantic import Field

from fedfit_common.families.base import BaseLoss
from fedfit_common.schema import Array


class Quantile(BaseLoss):
    """The check loss r·(quantile − 1[r ≤ 0]), smoothed by a Gaussian kernel if bandwidth > 0."""

    kind: Literal["quantile"] = "quantile"
    quantile: float = Field(gt=0, lt=1)
    bandwidth: float = Field(ge=0)

    def value(self, r: Array, score: Array | None = None) -> Array:
        value = r * (self.score(r) if score is None else score)
        return value + self.bandwidth**2 * self.curvature(r) if self.bandwidth else value

    def score(self, r: Array) -> Array:
        if not self.bandwidth:
            return self.quantile - (r <= 0).astype(np.float64)
        from scipy.special import ndtr  # slow to import, and only this loss needs it

        below: Array = ndtr(r / -self.bandwidth)
        return self.quantile - below

    def curvature(self, r: Array) -> Array:
        if not self.bandwidth:
            return np.zeros_like(r)
        # The cap keeps weights clear of subnormal numbers, which are slow to multiply.
        u: Array = np.minimum(np.abs(r) / self.bandwidth, 12)
        return np.exp(u * u / -2) / (self.bandwidth * math.sqrt(2 * math.pi))

    def prox(self, r: Array, step: float) -> Array:
        """Of the unsmoothed loss."""
        return np.asarray(r - r.clip(step * (self.quantile - 1), step * self.quantile))

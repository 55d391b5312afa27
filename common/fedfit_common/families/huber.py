from typing import Literal

import numpy as np
from pydantic import Field

from fedfit_common.families.base import BaseLoss
from fedfit_common.schema import Array


class Huber(BaseLoss):
    """r²/2 for |r| ≤ threshold, and a straight line beyond."""

    kind: Literal["huber"] = "huber"
    threshold: float = Field(gt=0)

    def value(self, r: Array, score: Array | None = None) -> Array:
        clipped = self.score(r) if score is None else score
        return clipped * (r - clipped / 2)

    def score(self, r: Array) -> Array:
        return r.clip(-self.threshold, self.threshold)

    def curvature(self, r: Array) -> Array:
        """A soft step: two sums under 0/1 weights can differ by exactly one row."""
        u = np.minimum(np.abs(r) / self.threshold, 1e6) ** 2
        u *= u
        return np.asarray(1 / (1 + u * u))

    def prox(self, r: Array, step: float) -> Array:
        return r - step * self.score(r / (1 + step))

from typing import Literal

import numpy as np

from fedfit_common.families.base import BaseLoss
from fedfit_common.schema import Array


class Squared(BaseLoss):
    """r²/2."""

    kind: Literal["squared"] = "squared"

    def value(self, r: Array, score: Array | None = None) -> Array:
        return r * r / 2

    def score(self, r: Array) -> Array:
        return r

    def curvature(self, r: Array) -> Array:
        return np.ones_like(r)

    def prox(self, r: Array, step: float) -> Array:
        return r / (1 + step)

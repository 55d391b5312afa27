from dataclasses import dataclass

import numpy as np

from fedfit_common.penalties.base import Penalty
from fedfit_common.schema import Array


@dataclass(frozen=True)
class Nuclear(Penalty):
    """alpha times the sum of the singular values of the coefficients, read as a matrix."""

    shape: tuple[int, ...]

    def value(self, coef: Array) -> float:
        return self.alpha * float(np.linalg.svdvals(coef.reshape(self.shape)).sum())

    def prox(self, coef: Array, step: float) -> Array:
        left, values, right = np.linalg.svd(coef.reshape(self.shape), full_matrices=False)
        shrunk: Array = (left * np.maximum(values - step * self.alpha, 0)) @ right
        return shrunk.ravel()

    def size(self, coef: Array) -> int:
        return int(np.linalg.matrix_rank(coef.reshape(self.shape), rtol=1e-9))

from dataclasses import dataclass

import numpy as np

from fedfit_common.penalties.base import Penalty
from fedfit_common.schema import Array


@dataclass(frozen=True)
class Lasso(Penalty):
    """alpha·‖coef‖₁. With alpha = 0 it stands for no penalty."""

    def value(self, coef: Array) -> float:
        return self.alpha * float(np.abs(coef).sum())

    def slopes(self, coef: Array) -> Array:
        """The penalty's derivative in each |coefficient|."""
        return np.full(len(coef), self.alpha)

    def prox(self, coef: Array, step: float) -> Array:
        return np.asarray(coef - coef.clip(-step * self.alpha, step * self.alpha))

    def size(self, coef: Array) -> int:
        return int(np.count_nonzero(coef))

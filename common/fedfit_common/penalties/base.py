from abc import ABC, abstractmethod
from dataclasses import dataclass

from fedfit_common.schema import Array


@dataclass(frozen=True)
class Penalty(ABC):
    """alpha times a function of the flat coefficients. It never sees the intercept."""

    alpha: float

    @abstractmethod
    def value(self, coef: Array) -> float: ...

    @abstractmethod
    def prox(self, coef: Array, step: float) -> Array:
        """The u that minimises step·value(u) + ‖u − coef‖²/2."""

    @abstractmethod
    def size(self, coef: Array) -> int:
        """The rank, or the number of columns in use."""

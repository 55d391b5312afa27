"""What a structure must say."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedfit_common.schema import Array


@dataclass(frozen=True)
class Structure(ABC):
    """Coefficients are held flat, in row-major order."""

    shape: tuple[int, ...]

    penalties: ClassVar[tuple[str | None, ...]]
    """Those that apply, the default first."""
    adjective: ClassVar[str]
    """Goes into a model's title."""
    listed: ClassVar[bool]
    """Whether coefficients are read one by one, and so get standard errors unasked."""
    separable: ClassVar[bool]
    """Whether a covariance for each axis can stand in for a Hessian that is too wide."""
    plots: ClassVar[tuple[str, ...]]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def units(self, variance: Array) -> Array:
        """One for each index of the last axis, so that standardising keeps a matrix's rank."""
        pooled = variance.reshape(-1, self.shape[-1]).mean(axis=0)
        return np.resize(np.sqrt(np.where(pooled > 0, pooled, 1)), self.width)

    @abstractmethod
    def names(self) -> list[str]:
        """For covariates that have none."""

    def rank(self, coef: Array) -> int | None:
        return None

    def facts(self) -> dict[str, str]:
        """For a summary."""
        return {}

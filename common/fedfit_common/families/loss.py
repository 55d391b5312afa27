"""The families whose loss depends on the residual r = y − eta alone."""

from abc import abstractmethod

import numpy as np

from fedfit_common.families.base import Family
from fedfit_common.schema import Array


class Loss(Family):
    key = "loss"
    scaled = True

    @abstractmethod
    def rho(self, r: Array, psi: Array) -> Array:
        """The loss. It is given `psi` at r, which saves working that out again."""

    @abstractmethod
    def psi(self, r: Array) -> Array:
        """The derivative of rho."""

    @abstractmethod
    def weight(self, r: Array) -> Array:
        """The derivative of psi, or a smooth stand-in for it."""

    @abstractmethod
    def prox(self, r: Array, step: float) -> Array:
        """The u that minimises step·rho(u) + (u − r)²/2."""

    def score(self, y: Array, eta: Array) -> Array:
        return self.psi(y - eta)

    def curvature(self, y: Array, eta: Array) -> Array:
        return self.weight(y - eta)

    def value(self, y: Array, eta: Array, score: Array) -> Array:
        return self.rho(y - eta, score)

    def errors(self, y: Array, eta: Array) -> dict[str, Array]:
        r = y - eta
        return super().errors(y, eta) | {"loss": r * ((self.level or 0.5) - (r <= 0))}

    def size(self, score2: float, weight: float, scale: float) -> float:
        return float(np.sqrt(score2) * scale if self.uneven or weight < 0.6 else score2) / 2

    def spare(self, rows: int, size: int) -> float:
        return rows - size

    def classical(self, hessian: Array, gram: Array, score2: float) -> Array:
        weight = float(hessian.trace() / gram.trace())
        return gram * weight**2 / (self.score_variance or score2 or 1e-300)

    def published_width(self, scale: float, rows: int, size: int) -> float:
        """As the published methods set it."""
        return self.width

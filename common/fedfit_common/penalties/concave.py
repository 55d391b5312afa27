"""SCAD and MCP: the lasso near zero, flat far from it. Both are fitted as re-weighted lassos."""

from dataclasses import dataclass

import numpy as np

from fedfit_common.penalties.lasso import Lasso
from fedfit_common.schema import Array


@dataclass(frozen=True)
class Concave(Lasso):
    """The slope is alpha up to `start`, then falls in a straight line to zero at `end`.

    `prox` is that of the lasso, the tangent at zero.
    """

    start: float
    end: float

    def value(self, coef: Array) -> float:
        return float(self.terms(coef).sum())

    def terms(self, coef: Array) -> Array:
        size: Array = np.minimum(np.abs(coef), self.end)
        past: Array = np.maximum(size - self.start, 0)
        return self.alpha * (size - past**2 / (2 * (self.end - self.start)))

    def slopes(self, coef: Array) -> Array:
        share: Array = (self.end - np.abs(coef)) / (self.end - self.start)
        return self.alpha * np.clip(share, 0, 1)


def scad(alpha: float, knot: float) -> Concave:
    return Concave(alpha, knot, 3.7 * knot)


def mcp(alpha: float, knot: float) -> Concave:
    return Concave(alpha, 0, 3 * knot)

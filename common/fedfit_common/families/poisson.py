"""Poisson regression, for counts and rates."""

import math
from typing import ClassVar, Literal

import numpy as np

from fedfit_common.errors import DataError
from fedfit_common.families.likelihood import Likelihood
from fedfit_common.schema import Array

FARTHEST = 45
"""A log mean beyond any count. Past it the loss goes on straight, so that nothing overflows."""


class Poisson(Likelihood):
    """The logarithm of the mean is linear."""

    title = "Poisson"
    aim = "a count, or a rate with offset(log(time))"
    estimand = "the logarithm of the conditional mean"
    ratio = "Rate ratio"
    integration: ClassVar[Literal["quadrature"] | None] = "quadrature"

    kind: Literal["poisson"] = "poisson"

    def check(self, y: Array) -> None:
        if y.min(initial=0) < 0 or y.max(initial=0) > 1e18:
            raise DataError("the response must be a count from 0 to 1e18")

    def start(self, mean: float) -> float:
        if mean <= 0:
            raise DataError("every count is zero, so there is no rate to fit")
        return math.log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta.clip(-700, FARTHEST))

    def curvature(self, y: Array, eta: Array) -> Array:
        return self.mean(eta)

    def value(self, y: Array, eta: Array, score: Array) -> Array:
        return np.asarray((y - score) * (1 + np.maximum(eta - FARTHEST, 0)) - y * eta)

    def saturated(self, y: Array) -> tuple[Array, Array]:
        from scipy.special import gammaln, xlogy  # slow to import

        return y - xlogy(y, y), gammaln(y + 1)

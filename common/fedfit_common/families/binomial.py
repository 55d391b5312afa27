"""Logistic regression."""

import math
from typing import Literal

import numpy as np

from fedfit_common.errors import DataError
from fedfit_common.families.likelihood import Likelihood
from fedfit_common.schema import Array

_CERTAIN = 100
"""Log odds beyond which nothing changes but the risk of overflow and subnormal numbers."""


class Binomial(Likelihood):
    """The log odds of y = 1 are linear."""

    title = "Logistic"
    aim = "the odds of an event"
    estimand = "the log odds of the event"
    ratio = "Odds ratio"
    binary = True
    integration = "quadrature"

    kind: Literal["binomial"] = "binomial"

    def check(self, y: Array) -> None:
        if ((y != 0) & (y != 1)).any():
            raise DataError("a binomial response must be 0 or 1, or one of two labels in a table")

    def start(self, mean: float) -> float:
        if not 0 < mean < 1:
            raise DataError("the response is the same in every row, so there are no odds to fit")
        return math.log(mean / (1 - mean))

    def mean(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(-eta.clip(-_CERTAIN, _CERTAIN)))

    def curvature(self, y: Array, eta: Array) -> Array:
        unlikely = self.mean(-np.abs(eta))
        return unlikely * (1 - unlikely)

    def value(self, y: Array, eta: Array, score: Array) -> Array:
        miss = np.abs(score)
        return np.asarray(np.maximum(eta, 0) - y * eta - np.log(np.maximum(miss, 1 - miss)))

    def saturated(self, y: Array) -> tuple[Array, Array]:
        return 0 * y, 0 * y

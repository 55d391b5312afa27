"""Least squares."""

from typing import Literal

import numpy as np

from fedfit_common.errors import DataError
from fedfit_common.families.loss import Loss
from fedfit_common.schema import Array


class Squared(Loss):
    """r²/2."""

    title = "Least-squares"
    aim = "the mean"
    integration = "reml"

    kind: Literal["squared"] = "squared"

    def check(self, y: Array) -> None:
        if np.abs(y).max(initial=0) > 1e40:
            raise DataError('a response is too large to square: rescale it, or use loss = "huber"')

    def rho(self, r: Array, psi: Array) -> Array:
        return r * r / 2

    def psi(self, r: Array) -> Array:
        return r

    def weight(self, r: Array) -> Array:
        return np.ones_like(r)

    def prox(self, r: Array, step: float) -> Array:
        return r / (1 + step)

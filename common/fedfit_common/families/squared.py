"""Least squares."""

import math
from collections.abc import Mapping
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

    def statistics(self, totals: Mapping[str, float], size: int) -> dict[str, float]:
        rows, residual = totals["rows"], totals["residual"]
        found = {"deviance": residual, "residual_sd": math.sqrt(residual / (rows - size))}
        if residual:
            left = residual / (residual + totals["explained"])
            adjusted = 1 - left * (rows - totals["intercept"]) / (rows - size)
            aic = rows * (math.log(2 * math.pi * residual / rows) + 1) + 2 * (size + 1)
            found = {"r_squared": 1 - left, "adjusted_r_squared": adjusted, **found, "aic": aic}
        return found

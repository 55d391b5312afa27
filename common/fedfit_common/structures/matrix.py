"""A matrix of coefficients, for a matrix of covariates in each observation."""

import numpy as np

from fedfit_common.penalties import Nuclear
from fedfit_common.schema import Array
from fedfit_common.structures.base import Structure


class Matrix(Structure):
    penalties = "nuclear", None, "lasso", "scad", "mcp"
    adjective = "matrix"
    listed = False
    separable = True
    plots = ("matrix",)

    def names(self) -> list[str]:
        return [f"x[{i},{j}]" for i, j in np.ndindex(self.shape)]

    def rank(self, coef: Array) -> int:
        return Nuclear(0, self.shape).size(coef)

    def facts(self) -> dict[str, str]:
        return {"Covariates": "{} × {} matrices".format(*self.shape)}

"""The curvature of the loss, in full or by axis."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.statistics import folds
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Products, Special, Term
from fedfit_common.errors import StudyError
from fedfit_common.protocol.fitting import Covariances, Hessian
from fedfit_common.schema import Array
from fedfit_common.structures import structure_of


class HessianSums(RowSums[Hessian]):
    @property
    def numbers(self) -> int:
        return self.side(self.question.columns) ** 2 // 2

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        at, fold, weights = self.question.at, self.question.fold, np.ones(len(block.y))
        if at is not None:
            weights = at.loss.curvature(block.y, block.predictor(at, shift))
        if fold is not None:
            weights = weights * folds.members(block, fold, shift)
        return {"hessian": Products(weights, self.question.columns)}


class CovarianceSums(RowSums[Covariances]):
    def check(self) -> None:
        self.require("unit", self.question.unit, self.width)
        if not structure_of(self.shape).separable or not self.question.unit.all():
            raise StudyError("covariances need matrix covariates, and units other than zero")

    @property
    def numbers(self) -> int:
        return sum(side**2 for side in self.shape)

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        arrays = ((block.x - shift) / self.question.unit).reshape(-1, *self.shape)
        ones = np.ones(len(arrays))
        if block.weights is not None:
            arrays = (arrays.T * np.sqrt(block.weights)).T

        def along(axis: int) -> Term:
            flat = np.moveaxis(arrays, 1 + axis, -1).reshape(-1, self.shape[axis])
            return Special(ones, lambda _: flat.T @ flat)

        return {"rows": along(0), "columns": along(1)}

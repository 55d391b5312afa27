"""The sums behind standard errors."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Products, Special, Term
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import Influence, Scores
from fedfit_common.schema import Array, Indices

_MOST_LEVERAGE = 0.999
"""A row of leverage 1 has a score of zero, however much it is inflated."""
_SLIGHT_LEVERAGE = 1e-3
_CORRELATION = 0.5
"""Assumed among a patient's rows, in counting how many patients an estimate rests on."""


class ScoreSums(RowSums[Scores]):
    def check(self) -> None:
        side = self.side(self.question.columns)
        if self.question.inverse is not None:
            self.require("inverse", self.question.inverse, side * (side + 1) // 2)

    @property
    def numbers(self) -> int:
        return self.side(self.question.columns) ** 2 // 2

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        at, columns, starts = self.question.at, self.question.columns, block.clusters()
        score = at.loss.score(block.y, block.predictor(at, shift))
        if self.question.inverse is not None:
            score = _left_out(score, block.z(shift, columns), self.question.inverse, starts)
        ones = np.ones(len(score))
        if starts is None:
            return {"scores": Products(score * score, columns), "clusters": Special(ones, np.sum)}

        def products(weights: Array) -> Array:
            scores = np.copysign(np.sqrt(weights), score)
            sums = np.add.reduceat(block.z(shift, columns) * scores[:, None], starts)
            return triangle.pack(sums.T @ sums)

        return {
            "scores": Special(score * score, products, degree=2),
            "clusters": Special(ones, lambda _: np.array(float(len(starts)))),
        }


def _left_out(score: Array, z: Array, inverse: Array, starts: Indices | None) -> Array:
    """(I − H)⁻¹·score within each cluster, for H its block of the hat matrix."""
    half = z @ triangle.unpack(inverse)
    leverage = np.einsum("ij,ij->i", half, z)
    if starts is None:
        return np.asarray(score / (1 - leverage.clip(0, _MOST_LEVERAGE)))
    score, ends = score.copy(), np.append(starts[1:], len(score))
    for cluster in np.flatnonzero(np.add.reduceat(leverage, starts) > _SLIGHT_LEVERAGE):
        rows = slice(starts[cluster], ends[cluster])
        basis, _ = np.linalg.qr(z[rows])
        values, vectors = np.linalg.eigh((basis.T @ half[rows]) @ (z[rows].T @ basis))
        values, vectors = values.clip(0, _MOST_LEVERAGE), basis @ vectors
        score[rows] += vectors @ (values / (1 - values) * (score[rows] @ vectors))
    return score


class InfluenceSums(RowSums[Influence]):
    def check(self) -> None:
        directions, side = self.question.directions, self.side(self.question.columns)
        self.require("directions", directions, min(directions.size // side, side), side)

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        along = block.z(shift, self.question.columns) @ self.question.directions.T
        shares, ones = along * along, np.ones(len(along))
        if (starts := block.clusters()) is not None:
            shares = (1 - _CORRELATION) * np.add.reduceat(shares, starts)
            shares += _CORRELATION * np.add.reduceat(along, starts) ** 2
        # Moments of the covariates, as the Gram matrix is.
        return {
            "shares": Special(ones, lambda _: np.ones(len(shares)) @ shares),
            "squares": Special(ones, lambda _: np.einsum("ij,ij->j", shares, shares)),
        }

"""The sums behind standard errors."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Products, Special, Term
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import Influence, Scores
from fedfit_common.schema import Array

_MOST_LEVERAGE = 0.999
"""A row of leverage 1 has a score of zero, however much it is inflated."""
_CORRELATION = 0.5
"""Assumed among a cluster's rows, in counting how many clusters an estimate rests on."""


class _ByCluster[Q: Scores | Influence](RowSums[Q]):
    def check(self) -> None:
        side = self.side(self.question.columns)
        if self.question.inverse is not None:
            self.require("inverse", self.question.inverse, side * (side + 1) // 2)


class ScoreSums(_ByCluster[Scores]):
    @property
    def numbers(self) -> int:
        return self.side(self.question.columns) ** 2 // 2

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        at, columns, starts = self.question.at, self.question.columns, block.clusters()
        score = block.weigh(at.loss.score(block.y, block.predictor(at, shift)))
        if self.question.inverse is not None:
            leverage = _leverage(block.z(shift, columns), self.question.inverse)
            score = score / (1 - block.weigh(leverage).clip(0, _MOST_LEVERAGE))
        count = float(len(score) if starts is None else len(starts))
        clusters = Special(np.ones(len(score)), lambda _: np.array(count), sampled=False)
        if starts is None:
            return {"scores": Products(score * score, columns, sampled=False), "clusters": clusters}

        def products(weights: Array) -> Array:
            scores = np.copysign(np.sqrt(weights), score)
            sums = np.add.reduceat(block.z(shift, columns) * scores[:, None], starts)
            return triangle.pack(sums.T @ sums)

        return {
            "scores": Special(score * score, products, degree=2, sampled=False),
            "clusters": clusters,
        }


class InfluenceSums(_ByCluster[Influence]):
    def check(self) -> None:
        super().check()
        directions, side = self.question.directions, self.side(self.question.columns)
        self.require("directions", directions, min(directions.size // side, side), side)

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        z, inverse = block.z(shift, self.question.columns), self.question.inverse
        if block.weights is not None:
            z = z * block.weights[:, None]
        along, ones = z @ self.question.directions.T, np.ones(len(z))
        shares, absorbed = along * along, np.zeros(along.shape[1])
        if (starts := block.clusters()) is not None:
            common = _CORRELATION * np.add.reduceat(along, starts) ** 2
            shares = (1 - _CORRELATION) * np.add.reduceat(shares, starts) + common
            if inverse is not None:
                totals = np.add.reduceat(z, starts)
                absorbed = _leverage(totals, inverse) / totals[:, 0] @ common
        # Moments of the covariates, as the Gram matrix is.
        return {
            "shares": Special(ones, lambda _: np.ones(len(shares)) @ shares),
            "squares": Special(ones, lambda _: np.einsum("ij,ij->j", shares, shares)),
        } | ({} if inverse is None else {"absorbed": Special(ones, lambda _: absorbed)})


def _leverage(z: Array, inverse: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", z @ triangle.unpack(inverse), z))

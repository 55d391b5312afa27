"""The sizes of columns, responses and residuals, from which a fit's start and settings follow."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Special, Term, Total
from fedfit_common.errors import StudyError
from fedfit_common.protocol.fitting import STEPS, Lattice, Spread, Tails
from fedfit_common.protocol.setup import Open
from fedfit_common.schema import Array

MAX_THRESHOLDS = 64
_LARGEST_SUMMED = 1e40
"""Keeps a fill value within what masks carry. The server asks again without such rows."""


def _response(block: Block) -> Array:
    y = block.y if block.offsets is None else block.y - block.offsets
    return y.clip(-_LARGEST_SUMMED, _LARGEST_SUMMED) if block.largest > _LARGEST_SUMMED else y


class MeanSums(RowSums[Open]):
    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        self.question.plan.study.families[0].check(block.y)
        ones, size = np.ones(len(block.y)), np.abs(_response(block))
        terms: dict[str, Term] = {}
        if block.weights is not None:
            terms = {"count": Total(ones, sampled=False), "squares": Total(block.weights)}
        return terms | {
            "rows": Total(ones),
            "x": Special(ones, lambda _: block.moments(shift)[0]),
            "y": Total(block.y.clip(-_LARGEST_SUMMED, _LARGEST_SUMMED), judged=False),
            "offset": Total(0 * ones if block.offsets is None else block.offsets, judged=False),
            "nonzero": Total(np.sign(size), judged=False),
            "logs": Total(np.log(size + (size == 0)), judged=False),
        }


class SpreadSums(RowSums[Spread]):
    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        y, ones = _response(block), np.ones(len(block.y))
        low, high = self.question.within or (-np.inf, np.inf)
        inside, r = ((low <= y) & (y <= high)).astype(np.float64), y - self.question.location
        distance = np.abs(r)
        terms: dict[str, Term] = {
            "y": Total(inside * np.sqrt(np.sqrt(np.sqrt(distance))), judged=False),
            "x": Special(ones, lambda _: block.moments(shift)[1]),
        }
        if self.question.within:
            sums = {"rows": inside, "total": inside * y, "signs": inside * np.sign(r)}
            terms |= {name: Total(weights, judged=False) for name, weights in sums.items()}
        return terms


class TailSums(RowSums[Tails]):
    def check(self) -> None:
        thresholds = self.question.thresholds
        if (
            thresholds.ndim != 1
            or not 0 < len(thresholds) <= MAX_THRESHOLDS
            or min(thresholds) <= 0
        ):
            raise StudyError(f"thresholds must be up to {MAX_THRESHOLDS} positive numbers")

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        size = np.abs(block.residuals(self.question.at, shift))
        weights = np.minimum(size / self.question.thresholds[:, None], 1) ** 2
        return {"tails": Total(weights, judged=False)}  # no row adds more than 1


class LatticeSums(RowSums[Lattice]):
    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        def divides(step: float, y: Array) -> bool:
            return bool((np.abs(y / step - np.rint(y / step)) < 1e-6).all())

        off = [not (divides(step, block.y[:8]) and divides(step, block.y)) for step in STEPS]
        ones = np.ones(len(block.y))
        return {"off": Special(ones, lambda w: w.sum() * np.array(off), sampled=False)}

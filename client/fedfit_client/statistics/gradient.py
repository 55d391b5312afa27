"""The gradient of the loss, and the sums that ride with it."""

import math

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.statistics import folds
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Linear, Special, Term, Total
from fedfit_common.errors import StudyError
from fedfit_common.protocol.fitting import Gradient, Point
from fedfit_common.schema import Array


class GradientSums(RowSums[Gradient]):
    def check(self) -> None:
        if (self.question.baseline or self.question.at).loss != self.question.at.loss:
            raise StudyError("the baseline must have the same loss as the point")

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        question, y, loss = self.question, block.y, self.question.at.loss
        keep = None if question.fold is None else folds.members(block, question.fold, shift)

        def kept(weights: Array) -> Array:
            return weights if keep is None else keep * weights

        def score_at(point: Point) -> Array:
            return loss.score(y, block.predictor(point, shift))

        eta = block.predictor(question.at, shift)
        score = loss.score(y, eta)
        weights = -kept(score)
        terms: dict[str, Term] = {
            "gradient": Linear(weights),
            "score2": Total(weights * weights, judged=False),
        }
        if baseline := question.baseline:
            limit = _limit(block, shift, question.at, baseline)
            near = y if math.isinf(limit) else y.clip(-limit, limit)

            def total(point: Point, known: tuple[Array, Array] | None = None) -> float:
                """Remembered, since this round's point is the next one's baseline."""

                def compute() -> float:
                    at = known or (block.predictor(point, shift), score_at(point))
                    return float(block.weigh(kept(loss.value(near, *at))).sum())

                key = loss, point.coef.tobytes(), point.intercept, shift.tobytes(), limit
                return block.totals.get(key, compute) if keep is None else compute()

            # One number, which the gradients at both ends nearly fix.
            terms["change"] = Special(
                weights,
                lambda _: np.array(total(question.at, (eta, score)) - total(baseline)),
                judged=False,
            )
        if question.total:
            terms["loss"] = Total(kept(loss.value(y, eta, score)))
        if question.scale is not None:
            size = np.abs(y - eta)
            terms["spread"] = Total(kept(size / (size + question.scale)))
        if question.scale is not None or question.curvature:
            terms["curvature"] = Total(kept(loss.curvature(y, eta)))
        if keep is not None:
            terms["rows"] = Total(keep)
        return terms


def _limit(block: Block, shift: Array, *points: Point) -> float:
    """A size beyond which a response adds the same to the change in the loss, wherever it lies.

    Clipping there keeps an outlier's loss from rounding away that of all other rows.
    """
    reach = points[0].loss.reach
    if reach < block.largest:
        reach += max(block.bound(point, shift) for point in points)
    return 16.0 ** math.ceil(math.log(reach or 1, 16)) if 16 * reach < block.largest else math.inf

"""The statistics of a design that is followed over time, where they differ from the usual."""

from abc import abstractmethod
from functools import partial
from typing import cast

import numpy as np
from pydantic import BaseModel

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.data.timed import TimedBlock, TimedDesign
from fedfit_client.release import Release
from fedfit_client.statistics import folds
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.moments import MeanSums
from fedfit_client.statistics.partial_likelihood import NO_COLUMNS, PartialLikelihood, risk_totals
from fedfit_client.statistics.sandwich import InfluenceSums
from fedfit_client.statistics.terms import Linear, Products, Special, Term, Total
from fedfit_common.errors import StudyError
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import FOLDS, Errors, Gradient, Hessian, Point, Scores
from fedfit_common.protocol.survival import Proportionality, RiskSets
from fedfit_common.schema import Array, Indices
from fedfit_common.survival.concordance import concordance
from fedfit_common.survival.follow_up import RiskIndex


class TimedMeanSums(MeanSums):
    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        rows = cast(TimedBlock, block).rows
        lasted = rows.stop - np.maximum(rows.start, 0)
        return super().terms(block, shift) | {
            "events": Total(block.y, judged=False, sampled=False),
            "lasting": Total(np.sign(lasted)),
            "log_duration": Total(np.log(lasted + (lasted == 0))),
            "log_stop": Total(np.log(rows.stop + (rows.stop == 0))),
        }


class TimedInfluence(InfluenceSums):
    def answer(self, design: Design, disclose: bool) -> Release:
        return super().answer(cast(TimedDesign, design).in_blocks(), disclose)


class RiskSetSums(RowSums[RiskSets]):
    """Guards judge its weights within each interval of time, and not over all rows."""

    @property
    def numbers(self) -> int:
        return len(self.question.events.times) * self.side(self.question.columns)

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        question, rows = self.question, cast(TimedBlock, block)
        risk = question.at.loss.mean(block.predictor(question.at, shift))
        index, z = rows.index(question.events), rows.z(shift, question.columns)
        return {
            "at_risk": Special(risk, partial(index.at_risk, z=z), judged=False),
            "dying": Special(risk * block.y, partial(index.dying, z=z), judged=False),
        }


class _CoxSums[Q: BaseModel](RowSums[Q]):
    """Risk sets are those that come with a point, or else the design's own."""

    def answer(self, design: Design, disclose: bool) -> Release:
        self._whole, self._guarded = cast(TimedDesign, design).blocks, disclose
        return super().answer(design, disclose)

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        return self.timed_terms(cast(TimedBlock, block), shift)

    @abstractmethod
    def timed_terms(self, block: TimedBlock, shift: Array) -> dict[str, Term]: ...

    def likelihood(
        self, block: TimedBlock, at: Point, columns: Indices | None
    ) -> PartialLikelihood:
        some = np.arange(self.width) if columns is None else columns
        # Its own risk sets give the same about any centre, and this one needs no copy of z.
        whole, center = self._whole, self.center if at.risk else self._whole.origin
        shift = whole.shift(center)

        def own() -> PartialLikelihood:
            risk = whole.weigh(at.loss.mean(whole.predictor(at, shift)))
            totals = risk_totals(whole, shift, risk, some, whole.events)
            return PartialLikelihood(whole, shift, at, some, totals)

        totals = at.risk
        if totals is None:
            key = at.coef.tobytes(), some.tobytes()
            likelihood = whole.latest[bool(len(some))].get(key, own)
            if block is whole:
                return likelihood
            totals = likelihood.efron.totals
        elif totals.at_risk.shape[1] != 1 + len(some):
            raise StudyError("the risk sets' totals are not on the question's columns")
        return PartialLikelihood(block, block.shift(center), at, some, totals)


class CoxGradient(_CoxSums[Gradient]):
    """A fold is some of the events, each with its whole risk set. So folds add up exactly."""

    def timed_terms(self, block: TimedBlock, shift: Array) -> dict[str, Term]:
        question, fold = self.question, self.question.fold
        here = self.likelihood(block, question.at, None if fold else NO_COLUMNS)
        keep = folds.members(block, fold, shift) if fold else np.ones(len(block.y))
        losses, martingale = keep * here.losses, keep * here.martingale
        terms: dict[str, Term] = {
            "gradient": Linear(-martingale),
            "score2": Total(martingale * martingale, judged=False),
        }
        if fold:
            terms["gradient"] = Special(-keep * block.y, here.schoenfeld, degree=1)
            terms["rows"] = Total(keep)
        if question.baseline:
            before = self.likelihood(block, question.baseline, NO_COLUMNS).losses
            terms["change"] = Total(losses - keep * before, judged=False)
        if question.total:
            terms["loss"] = Total(losses)
        if question.curvature:
            terms["curvature"] = Total(keep * block.y)
        return terms


def _hessian(likelihood: PartialLikelihood, g: Array) -> Term:
    expected = likelihood.expected(g)
    expected = expected if likelihood.weights is None else expected * likelihood.weights

    def total(weights: Array) -> Array:
        products = likelihood.products(weights)
        return products - likelihood.mean_products(g) if weights is expected else products

    return Special(expected, total, degree=2, sampled=False)


class CoxHessian(_CoxSums[Hessian]):
    @property
    def numbers(self) -> int:
        return self.side(self.question.columns) ** 2 // 2

    def timed_terms(self, block: TimedBlock, shift: Array) -> dict[str, Term]:
        at, fold, columns = self.question.at, self.question.fold, self.question.columns
        share = 1 if fold is None else (1 if fold.inside else FOLDS - 1) / FOLDS
        if at is None:
            return {"hessian": Products(np.full(len(block.y), float(share)), columns)}
        likelihood = self.likelihood(block, at, columns)
        return {"hessian": _hessian(likelihood, np.full(likelihood.index.size, float(share)))}


class CoxScores(_CoxSums[Scores]):
    def check(self) -> None:
        side = self.side(self.question.columns)
        if self.question.inverse is not None:
            self.require("inverse", self.question.inverse, side * (side + 1) // 2)

    def timed_terms(self, block: TimedBlock, shift: Array) -> dict[str, Term]:
        likelihood = self.likelihood(block, self.question.at, self.question.columns)
        scores, starts = likelihood.scores(), block.clusters()
        if self.question.inverse is not None:
            z = block.z(shift, self.question.columns)
            leverage = np.einsum("ij,ij->i", z @ triangle.unpack(self.question.inverse), z)
            scores = iter(
                [np.vstack([*scores]) / (1 - block.weigh(leverage).clip(0, 0.9)[:, None])]
            )
        if starts is not None:
            scores = iter([np.add.reduceat(np.vstack([*scores]), starts)])
        products = triangle.pack(np.asarray(sum(part.T @ part for part in scores)))
        clusters = np.array(float(len(block.y if starts is None else starts)))
        squares = block.weigh(likelihood.martingale) ** 2

        def total(weights: Array) -> Array:
            return products if weights is squares else likelihood.products(weights)

        return {
            "scores": Special(squares, total, degree=2, sampled=False),
            "clusters": Special(np.ones(len(squares)), lambda _: clusters),
        }


class CoxErrors(_CoxSums[Errors]):
    def timed_terms(self, block: TimedBlock, shift: Array) -> dict[str, Term]:
        if self.question.held_out:
            raise StudyError("the study holds no rows out")
        losses = self.likelihood(block, self.question.at, NO_COLUMNS).losses
        return {"rows": Total(np.ones(len(losses))), "nll": Total(losses)}


class ProportionalitySums(_CoxSums[Proportionality]):
    @property
    def numbers(self) -> int:
        return self.side(self.question.columns) ** 2

    def timed_terms(self, block: TimedBlock, shift: Array) -> dict[str, Term]:
        question, stop = self.question, block.rows.stop
        likelihood = self.likelihood(block, question.at, question.columns)
        times = likelihood.index.events.times
        g, own = (t / (t + question.typical) for t in (times, stop))
        terms: dict[str, Term] = {
            "trend": Special(block.y * own, likelihood.schoenfeld, degree=1),
            "g": _hessian(likelihood, g),
            "g2": _hessian(likelihood, g * g),
        }
        if self._guarded:  # to two digits, so that a difference tells no patient's rank
            rows, ones = block.recorded, np.ones(len(stop))
            found = concordance(rows, RiskIndex(rows, rows.event_times()), likelihood.eta)
            pairs = float(f"{found[1]:.2g}")
            counts = np.array([round(found[0] / max(found[1], 1), 2) * pairs, pairs])
            terms["pairs"] = Special(ones, lambda _: counts * (block is self._whole))
        return terms

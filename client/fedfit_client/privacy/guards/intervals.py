"""The rule for times: they leave only as intervals that hold several patients over all sites.

Sites add up their counts by cell as evidence, which the server cannot read, and so all join the
cells alike. Events, censorings and late entries each have their own intervals in each stratum.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from fedfit_client.data.timed import TimedDesign
from fedfit_client.digests import digest
from fedfit_client.privacy.guards.answers import Answer
from fedfit_client.privacy.guards.opening import Opening
from fedfit_client.privacy.guards.review import Setting, Verdict
from fedfit_client.privacy.guards.window import Entry
from fedfit_client.release import Release
from fedfit_client.statistics.cox import RiskSetSums
from fedfit_common.errors import Refused, Rule
from fedfit_common.protocol.envelope import Question
from fedfit_common.protocol.fitting import Point
from fedfit_common.protocol.survival import CELLS, CENSORING, ENTRY, EVENT, LifeTable, RiskSets
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import Plan
from fedfit_common.survival.follow_up import ALWAYS, FollowUp

WIDE = 5
"""The least patients in an interval whose covariates are summed, round after round."""
BLUR = 0.01
"""Of each hazard in a small interval. Exact sums at several points could be solved for its rows."""
_SMALL = 50


class Intervals:
    """Answers `LifeTable`, and rounds the design's times for the rest of the run."""

    doubtful = True

    def __init__(self, setting: Setting, opening: Opening, plan: Plan, question: LifeTable) -> None:
        formula = plan.study.terms()
        assert formula is not None
        if any(time.transformed for time in formula.times) and not setting.exact:
            raise Refused.by(
                Rule.EXPOSURE,
                "a derived time could slide the intervals past one patient after another. Use the "
                "column as it is, or strata(site()), or ask the stewards to approve it exactly",
            )
        if plan.study.site_strata:
            raise Refused.by(Rule.EXPOSURE, "a site's own baseline hazard stays at the site")
        self._setting, self._opening, self.question = setting, opening, question
        self.design: TimedDesign | None = None
        """With rounded times."""
        self.places, self.sizes = np.zeros(0, np.int64), np.zeros(0)
        """Which of all sites' intervals each of `rows` is in, and the patients in each of those."""
        self._design = cast(TimedDesign, opening.design)
        rows, self._shape = self._design.blocks.recorded, (plan.stratum_count, 3, CELLS)
        start, stop = rows.start / question.step, rows.stop / question.step
        if opening.seed:  # else the difference from an earlier study would place a patient
            shift = opening.patients.noise(opening.seed)
            start, stop = start + shift * (start > 0), stop + shift
        self._late = np.flatnonzero(rows.start > 0)
        self.rows = np.append(np.arange(len(stop)), self._late)
        """For each exit and then each late entry, its row. `_cells` has its cell among all."""
        exits, entries = np.ceil(stop) - 1, np.floor(start)
        if question.wide:  # a risk set holds those who are there in the middle of its cell
            exits = np.where(rows.status, exits, np.rint(stop) - 1)
            entries = np.minimum(np.rint(start), np.where(rows.status, exits, np.inf))
        cells = np.append(exits, entries[self._late]).clip(0, CELLS - 1).astype(np.int64)
        kinds = np.append(np.where(rows.status, EVENT, CENSORING), np.full(len(self._late), ENTRY))
        series = 3 * rows.stratum.astype(np.int64)[self.rows] + kinds
        self._cells = series * CELLS + cells
        pairs = opening.patients.codes[self.rows] ^ series
        _, index, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
        least = setting.policy.min_size
        self._least = max(least, WIDE) if question.wide and least > 1 else least
        self.evidence = [self._count(self._cells, 1 / repeats[index] / self._least)]

    def _count(self, places: Indices, weights: Array) -> Array:
        return np.bincount(places, weights, math.prod(self._shape)).reshape(-1, CELLS) * 1.0

    def conclude(self, totals: list[Array] | None, verdict: Verdict) -> Release:
        assert totals is not None
        [shares], opening = totals, self._opening
        patients = shares.sum(axis=1) * self._least
        few = (patients > 0) & (patients < self._setting.policy.min_size - 1e-6)
        if few.any() and not self._setting.exact:
            raise Refused.by(
                Rule.SIZE,
                f"a group or stratum has events, censorings or late entries of fewer than "
                f"{self._setting.policy.min_size} patients. Merge groups, or add sites",
            )
        weights = np.ones(len(self._design.ids))
        for rows, amount in opening.cover:
            weights[rows] += amount
        own = self._count(self._cells, weights[self.rows])
        late = bool(shares[ENTRY::3].any())
        counts, rounded = np.zeros(shares.shape), np.zeros(shares.shape, np.int64)
        for series, line in enumerate(shares):
            for cells in _joined(line):
                middle, reach = _span(cells, line[cells])
                counts[series, middle - reach : middle + reach + 1] += own[series, cells].sum() / (
                    2 * reach + 1
                )
                # With late entry, rounding outwards keeps a row's start from passing its stop.
                rounded[series, cells] = cells[0 if series % 3 == ENTRY else -1] if late else middle
        cell = rounded.ravel()[self._cells]
        self._round(cell)
        every = (rounded + CELLS * np.arange(len(shares))[:, None])[shares > 0]
        every, joined = np.unique(every, return_inverse=True)
        places = self._cells - self._cells % CELLS + cell
        self.places = np.searchsorted(every, places)
        self.sizes = np.bincount(joined, shares[shares > 0] * self._least) * 1.0
        ties = self._count(places, weights[self.rows])[EVENT::3] * self.question.wide
        return Release({"counts": counts.reshape(self._shape), "ties": ties})

    def _round(self, cell: Indices) -> None:
        block, step, opening = self._design.blocks, self.question.step, self._opening
        exits, entries = np.split(cell, [len(block.y)])
        start = np.full(len(exits), ALWAYS)
        start[self._late] = entries * step
        rows = FollowUp(start, (exits + 0.5) * step, block.rows.stratum, block.y)
        self.design = replace(self._design, blocks=block.rounded(rows))
        opening.go_on_with(self.design)


class RiskAnswer(Answer):
    """An interval's sums weigh its patients by their hazards, so one can stand for them all."""

    def __init__(
        self,
        setting: Setting,
        statistic: RiskSetSums,
        opening: Opening,
        intervals: Intervals,
        fresh: list[Entry],
    ) -> None:
        super().__init__(setting, statistic, [opening], fresh)
        block, at = cast(TimedDesign, opening.design).blocks, statistic.question.at
        shift = block.shift(statistic.center)
        risk = at.loss.mean(block.predictor(at, shift))
        if not setting.exact and setting.policy.max_leverage < 1:
            small = intervals.rows[intervals.sizes[intervals.places] < _SMALL]
            noise = np.zeros(len(risk))
            noise[small] = (BLUR * risk * opening.patients.noise(digest(at)))[small]
            for name, term in statistic.terms(block, shift).items():
                self._sums[name] += replace(term, weights=noise).over(block, shift)
        risk = risk[intervals.rows]
        pairs = opening.patients.codes[intervals.rows] ^ intervals.places
        patient = np.unique(pairs, return_inverse=True)[1]
        self._places, self._held = intervals.places, np.bincount(patient, risk)[patient]
        self._limit = math.inf if setting.exact else setting.policy.max_leverage + 1e-9
        self.evidence.append(np.bincount(self._places, risk, len(intervals.sizes)) * 1.0)
        self.doubtful = True

    def conclude(self, totals: list[Array] | None, verdict: Verdict) -> Release:
        assert totals is not None
        if (self._held > self._limit * totals[-1][self._places]).any():
            raise Refused.by(
                Rule.EXPOSURE,
                "one patient would hold nearly all the hazard of an interval of time. Use "
                "strata(site()), a penalty, or the logarithm of a heavy-tailed column",
            )
        return super().conclude(totals, verdict)


def needs_intervals(question: Question) -> bool:
    """Whether it is about risk sets that other sites share."""
    points = (value for value in vars(question).values() if isinstance(value, Point))
    return isinstance(question, RiskSets) or any(point.risk for point in points)


def _joined(shares: Array) -> Iterator[Indices]:
    """Runs of cells whose shares add up to 1. What is left over joins the last."""
    cells, ends, held = shares.nonzero()[0], [], 0.0
    for end, share in enumerate(shares[cells], 1):
        if (held := held + share) > 1 - 1e-9:
            ends.append(end)
            held = 0
    return iter(np.split(cells, ends[:-1]) if len(cells) else ())


def _span(cells: Indices, shares: Array) -> tuple[int, int]:
    """The middle and reach of an even spread with their mean and variance. It tells no end."""
    mean = np.average(cells, weights=shares)
    variance, middle = np.average((cells - mean) ** 2, weights=shares), round(mean)
    return middle, min(round((math.sqrt(1 + 12 * variance) - 1) / 2), middle, CELLS - 1 - middle)

"""Any statistic of a design, as a part of a review."""

import math
from typing import Any

from pydantic import BaseModel

from fedfit_client.data.design import Design
from fedfit_client.digests import digest
from fedfit_client.privacy.guards.opening import Opening
from fedfit_client.privacy.guards.review import Setting, Verdict
from fedfit_client.privacy.guards.weights import Weighting
from fedfit_client.privacy.guards.window import Entry
from fedfit_client.release import Release
from fedfit_client.statistics.base import RowSums, Statistic
from fedfit_common.errors import Refused, Rule
from fedfit_common.protocol.envelope import Facts
from fedfit_common.protocol.fitting import Influence, Point, Scores
from fedfit_common.schema import Array
from fedfit_common.study.plan import Plan


class Answer:
    def __init__(
        self,
        setting: Setting,
        statistic: Statistic[Any],
        openings: list[Opening],
        fresh: list[Entry],
    ) -> None:
        design = openings[0].design
        self._statistic = statistic
        self._opening = next(o for o in openings if o.design is statistic.rows(design))
        self._classes = self._opening.classes if statistic.by_group else None
        if self._classes:
            design = self._classes.disguised([])
        elif statistic.by_group:
            raise Refused.by(Rule.FROZEN, "the study has no random intercept. Start a new run")
        release = statistic.answer(design, disclose=True)
        self._sums, self._degrees = release.sums, release.degrees
        numbers = max(value.size for value in release.sums.values())
        side = math.isqrt(2 * numbers) if 2 in release.degrees.values() else 1 + design.width
        if numbers > setting.policy.max_reply_share * openings[0].rows * side + 1e-6:
            raise Refused.by(
                Rule.SHARE,
                f"{numbers} numbers are too many for the rows behind them. Use fewer columns, a "
                "penalty or more sites",
            )
        # Products are checked within levels, so there the columns matter.
        question = (digest if 2 in release.degrees.values() else _gist)(statistic.question)
        self._weightings = {
            name: Weighting(setting, self._opening, weights, release.degrees[name], question, fresh)
            for name, weights in release.weights.items()
        }
        self.doubtful = any(weighting.doubtful for weighting in self._weightings.values())
        self.evidence = [weighting.check.evidence for weighting in self._weightings.values()]

    def conclude(self, totals: list[Array] | None, verdict: Verdict) -> Release:
        """Cover is a few more rows in each sum."""
        opening, statistic, sums = self._opening, self._statistic, dict(self._sums)
        partners = {
            name: weighting.conclude(totals[index] if totals else None, verdict)
            for index, (name, weighting) in enumerate(self._weightings.items())
        }
        products = [name for name, degree in self._degrees.items() if degree == 2]
        by_cluster = isinstance(statistic.question, Scores | Influence)
        everywhere = opening.cover + opening.strays * by_cluster
        if not (everywhere or (products and opening.curvature) or any(partners.values())):
            return Release(sums)
        if classes := self._classes:
            sums = statistic.answer(classes.disguised(opening.cover, partners), False).sums
            if opening.curvature:
                design = classes.disguised(opening.cover + opening.curvature, partners)
                covered = statistic.answer(design, False).sums
                sums |= {name: covered[name] for name in products}
            return Release(sums)
        if not isinstance(statistic, RowSums):
            raise Refused.by(
                Rule.EXPOSURE,
                "this site's own fit would single out a patient. Use the default method, or ask "
                "the steward to approve the study exactly",
            )
        for names, cover in ((sums, everywhere), (products, opening.curvature)):
            for rows, amount in cover if names else []:
                more = statistic.of_block(False, opening.block(rows)).sums
                sums |= {name: sums[name] + amount * more[name] for name in names}
        for name, cover in partners.items():
            for rows, amount in cover:
                sums[name] = sums[name] + statistic.reweighted(opening.block(rows), name, amount)
        return Release(sums)


def _gist(question: BaseModel) -> str:
    """The same for the same weights of the same rows, whichever columns they multiply."""
    parts: list[str | BaseModel] = []
    for name, value in vars(question).items():
        if isinstance(value, Point) and name != "baseline":
            parts += [value.loss, repr((value.intercept, value.coef[value.coef != 0].tobytes()))]
        elif isinstance(value, BaseModel) and name != "baseline":
            parts.append(value)
    return digest(*parts)


class Opened:
    """The checks on a design, and the answer to the question that opens it."""

    doubtful = True
    """Later checks need to know each level's size over all sites."""

    def __init__(
        self,
        setting: Setting,
        design: Design,
        plan: Plan,
        statistic: Statistic[Any] | None,
        facts: Facts,
    ) -> None:
        self._setting, self._statistic, self._facts = setting, statistic, facts
        self.parts = [Opening(setting, design, plan)]
        self.parts += [Opening(setting, design.held_out, None)] if design.held_out else []
        self.passed = False

    @property
    def evidence(self) -> list[Array]:
        return [array for part in self.parts for array in part.evidence]

    def conclude(self, totals: list[Array] | None, verdict: Verdict) -> Release:
        assert totals is not None
        remaining = iter(totals)
        for part in self.parts:
            part.conclude(remaining, verdict)
        self.passed = True
        if self._statistic is None:
            return Release()
        answer = Answer(self._setting, self._statistic, self.parts, [])
        return Release(answer.conclude(None, verdict).sums, facts=self._facts)

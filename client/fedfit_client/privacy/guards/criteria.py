"""Criteria are the weights that an analyst can know, so each is a question about single patients.

One comparison is *plain*: it asks about a column, and cannot be aimed at a patient. Several can,
and so can a search through many values of one. The guards treat those alike whether they add
nobody, one patient or two to what has left. Each such *probe* is counted.
"""

import time

from fedfit_client.digests import digest
from fedfit_client.privacy.approval import Proposal
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State
from fedfit_common.labels import fold
from fedfit_common.study.formulas.where import Comparison, comparisons

PLAIN_CUTS = 4
"""For each column. Four steps of a bisection find no patient's value."""
SMALL_GROUP = 5
"""What it counts for if aimed criteria end in a refusal or a "<3", which may confirm a guess."""

type Cut = tuple[str, str]
"""A column, and a value at which a study divides it."""


class Criteria:
    """Of one study. `rows` and `indicators` name those that chose its rows, and those behind
    its I() columns as well. Each is empty if they are plain."""

    def __init__(self, proposal: Proposal, policy: Policy, state: State) -> None:
        self._db, self._dataset, self._policy = state.db, proposal.dataset, policy
        study = proposal.study
        formula = study.terms()
        parts = formula.parts if formula else []
        self.labels = [part.label for part in parts if part.condition]
        # log(x - c) fails unless every x is above c, which is a comparison too.
        tests = [test for part in parts if part.condition for test in comparisons(part.condition)]
        derived = [*parts, *(side for test in tests for side in test.sides)]
        self._shifts = [
            (fold(column), f"{expression.steps}")
            for expression in derived
            if expression.shifts()
            for column in expression.columns
        ]
        chosen = [*_cuts(*comparisons(study.condition)), *self._shifts]
        inner = [_cuts(*comparisons(part.condition)) for part in parts if part.condition]
        self._cuts = [*chosen, *(cut for cuts in inner for cut in cuts)]
        # A yes-or-no response is summed, and chooses no rows.
        free = bool(formula and formula.response.condition and len(inner[0]) == 1)
        self.rows = self._name(chosen, 1, repr(study.condition))
        self.indicators = self._name(self._cuts, 1 + free, repr(study.condition), *self.labels)
        self._key = digest(repr(study.condition), repr(self._cuts)) if self._cuts else ""

    def excess(self) -> str:
        """Why a standing rule does not cover them, if it does not."""
        asked = self._recent("")
        if not self._key or self._key in asked:
            return ""
        if len(asked) >= self._policy.max_criteria:
            return "the standing rule covers no more new criteria this year"
        if self.indicators and (self.spent or any(map(self._searched, self._shifts))):
            return "so many criteria came close to single patients that new ones need the steward"
        return ""

    @property
    def spent(self) -> bool:
        """Whether other criteria have used up the probes."""
        asked = self._recent("")
        return not asked.get(self._key) and sum(asked.values()) >= self._policy.max_probes

    def enter(self) -> None:
        cuts = [cut for cut in self._cuts if cut[1] and not self._searched(cut)]
        with self._db:
            self._db.executemany(
                "INSERT INTO criteria VALUES (?, ?, ?, ?, 0) "
                "ON CONFLICT DO UPDATE SET asked = excluded.asked",
                [(self._dataset, *cut, time.time()) for cut in [("", self._key), *cuts] if cut[1]],
            )

    def probe(self, count: int) -> None:
        if self.indicators:
            with self._db:
                self._db.execute(
                    "UPDATE criteria SET probes = max(probes, ?) WHERE dataset = ? AND text = ?",
                    [count, self._dataset, self._key],
                )

    def _name(self, cuts: list[Cut], most: int, *texts: str) -> str:
        plain = len(cuts) <= most and not any(map(self._searched, cuts))
        return "" if plain or self._policy.min_size == 1 else digest(*texts, repr(self._shifts))

    def _searched(self, cut: Cut) -> bool:
        known = self._recent(cut[0])
        return bool(cut[1]) and cut[1] not in known and len(known) >= PLAIN_CUTS

    def _recent(self, about: str) -> dict[str, int]:
        query = "SELECT text, probes FROM recent_criteria WHERE dataset = ? AND about = ?"
        return dict(self._db.execute(query, [self._dataset, about]))


def _cuts(*found: Comparison) -> list[Cut]:
    """Labels have no order to search through, so a list of them is one cut, at no value.

    Arithmetic can aim one comparison at a patient, as in abs(age - 93) < 1, so it is never plain.
    """
    return [
        (fold(column), value)
        for comparison in found
        for column in comparison.columns
        for value in (
            [str(comparison)]
            if comparison.sides
            else {_value(comparison, value) for value in comparison.values}
        )
    ]


def _value(comparison: Comparison, value: object) -> str:
    is_label = isinstance(value, str) and not any(map(str.isdigit, value))
    return "" if is_label and comparison.operator.endswith("in") else str(value)

"""A reply that has been worked out, and waits for the guards' verdict."""

from collections.abc import Iterable

import numpy as np

from fedfit_client.data.dataset import TableRelease
from fedfit_client.data.design import Design
from fedfit_client.privacy.guards import columns, row_sets, sizes
from fedfit_client.privacy.guards.ledger import Entry, Ledger, Rows
from fedfit_client.privacy.guards.levels import Levels
from fedfit_client.privacy.guards.sizes import Tally
from fedfit_client.privacy.policy import Policy
from fedfit_client.release import Release
from fedfit_client.runs import Run
from fedfit_common.errors import DataError, Refused, Rule
from fedfit_common.protocol.envelope import Facts, Question, Sums
from fedfit_common.protocol.fitting import Errors, Hessian, Scores
from fedfit_common.protocol.masking import Need
from fedfit_common.protocol.setup import Open
from fedfit_common.schema import Array
from fedfit_common.study.plan import Plan


class Candidate:
    """`key` names the reply at every site of its `audience`: the sites that it is added to."""

    def __init__(
        self,
        run: Run,
        levels: Levels | None,
        key: str,
        audience: list[str],
        ledger: Ledger,
        policy: Policy,
    ) -> None:
        self._run = run
        self.levels = levels
        self.key = key
        self.audience = audience
        self.ledger = ledger
        self.policy = policy
        self.repeats = key in ledger.entries
        self._follows = len(ledger.entries), len(ledger.covers)
        self.sums: list[Sums] = []
        self.facts: Facts = {}
        self.fitting = False
        self.bounds_for_free = False
        """Whether it tells that no row lies beyond some threshold, and uses up no room."""
        self.tallies: list[Tally] = []
        self.row_sets: list[Rows] = []
        self.fills: dict[str, float] = {}
        self.trial = ledger.trial()

    def add(self, question: Question, release: Release) -> None:
        run = self._run
        if not all(np.isfinite(value).all() for value in release.sums.values()):
            raise DataError("a sum is not finite: the estimate or the data is too large")
        self.sums.append(release.sums)
        self.facts |= release.facts
        if isinstance(release, TableRelease):
            for rows in release.row_sets:
                places = self.ledger.places(rows.ids, rows.patients)
                self.row_sets.append(row_sets.rows_at(places, rows.columns))
            return
        assert run.design is not None
        self.fitting = True
        tallies = list(sizes.tallies(question, release, run.design, self.policy))
        self.tallies += tallies
        if isinstance(question, Hessian | Scores) and self.levels:
            weights, limit = release.weights[0], self.policy.max_leverage
            self.tallies.append(self.levels.tally(weights, question.columns, limit))
        if isinstance(question, Open):
            self._open(question.plan, release)
        else:
            held_out = isinstance(question, Errors) and question.held_out and run.design.held_out
            new = self._take_in(held_out or run.design, release.weights)
            if new[:1] == [False] and any(tally.bounds_rows for tally in tallies):
                self.bounds_for_free = True

    def _open(self, plan: Plan, release: Release) -> None:
        run = self._run
        assert run.design is not None
        design, self.fills = run.design, plan.fills
        # A filled column is summed over the rows that have it, whichever others are there.
        names = [c for c in plan.study.variables(plan.rest) if c not in plan.fills] or ["X"]
        for part in filter(None, [design.held_out, design]):
            self.row_sets.append(
                row_sets.rows_at(self.ledger.places(part.ids, part.patients), names)
            )
        self.trial = self.ledger.trial()  # now that the ledger knows these rows
        mean = release.sums["x"] / max(len(design.ids), 1)
        dummies = columns.dummies(design)
        self.tallies += columns.tallies(plan, design, mean, dummies, self.policy)
        self.levels = Levels(plan, design, dummies)
        if plan.fills:
            other = self.ledger.other_fills(plan.fills)
            twin = plan.model_copy(update={"fills": plan.fills | other})
            refilled = run.dataset.design(twin, run.site) if other else None
            self.tallies.append(columns.gaps(design, refilled, self.policy.min_size))
        self._take_in(design, [np.ones(len(design.ids))])

    def _take_in(self, design: Design, weights: Iterable[Array]) -> list[bool]:
        """Which of the vectors were new."""
        new: list[bool] = []
        if self.repeats or self.policy.max_leverage == 1:
            return new
        places = self.ledger.places(design.ids, design.patients)
        for weight in weights:
            if not np.isfinite(weight).all():
                raise DataError("a row's weight is not finite: the estimate is too large")
            vector = np.zeros(len(self.trial.leverage))
            vector[places] = weight
            new.append(self.trial.take_in(vector))
        return new

    def is_current(self, ledger: Ledger) -> bool:
        """Whether nothing else has been released since."""
        return ledger is self.ledger and (len(ledger.entries), len(ledger.covers)) == self._follows

    def earlier_row_sets(self) -> list[str]:
        entries = self.ledger.entries.values() if self.row_sets else ()
        return [entry.key for entry in entries if entry.row_sets]

    def columns(self) -> list[str]:
        return sorted({column for rows in self.row_sets for column in rows.columns})

    def row_tallies(self, keys: list[str], names: list[str]) -> list[Tally]:
        least = self.policy.min_size
        return [
            row_sets.sizes(self.ledger, self.row_sets, least),
            row_sets.differences(self.ledger, self.row_sets, keys, names, least),
        ]

    def refusals(self) -> dict[Need, Refused]:
        """Why the reply cannot leave on the strength of this site's rows alone."""
        found: dict[Need, Refused] = {}
        rows = self.row_tallies(self.earlier_row_sets(), self.columns()) if self.row_sets else []
        for tally in rows + self.tallies:
            if cause := tally.refusal():
                found.setdefault("rows" if tally.of_rows else "sizes", cause)
        if self.fitting and (cause := self.overexposed(self.trial.leverage)):
            found["exposure"] = cause
        return found

    def overexposed(self, leverage: Array) -> Refused | None:
        limit = self.policy.max_leverage
        if limit == 1 or leverage.max(initial=0) <= limit:
            return None
        return Refused.by(
            Rule.EXPOSURE,
            f"with all that was released before, this would single out a row (leverage "
            f"above {limit:g}). Use more sites or rows, a smoother loss or a simpler model (no "
            "site effects; the log of a heavy-tailed column), or ask the steward about a reset",
        )

    def entry(self) -> Entry:
        return Entry.model_construct(
            key=self.key,
            version=self._run.version,
            audience=self.audience,
            fitting=self.fitting,
            coordinates=self.trial.coordinates,
            row_sets=self.row_sets,
            fills=self.fills,
        )

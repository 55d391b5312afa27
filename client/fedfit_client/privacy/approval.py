"""Which studies may run: the steward's decisions, and the standing rule."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fedfit_client.digests import digest
from fedfit_client.privacy.state import State
from fedfit_common.errors import StudyError
from fedfit_common.schema import Schema
from fedfit_common.study.definition import Study

MAX_WAITING = 500

type Decision = Literal["waiting", "standing", "approved", "exact", "rejected", "expired"]
"""`standing`: admitted by the standing rule, for as long as that is in force.
`exact`: approved, and this site's guards leave its sums as they are."""


class Proposal(Schema):
    """What the steward decides on. Any change to it is another study."""

    study: Study
    dataset: str
    columns: list[str]

    @cached_property
    def id(self) -> str:
        return digest(self.study, self.dataset, *self.columns)

    @property
    def short_id(self) -> str:
        return self.id[:10]


@dataclass(frozen=True)
class Case:
    id: str
    proposal: Proposal
    asked: float
    decision: Decision
    until: float | None
    note: str


class Approvals:
    def __init__(self, state: State) -> None:
        self._db = state.db

    def decision(self, id: str) -> tuple[Decision | None, str]:
        """With the steward's note. Read afresh each time, so that a withdrawal acts at once."""
        query = "SELECT decision, until, note FROM studies WHERE id = ?"
        if row := self._db.execute(query, [id]).fetchone():
            return _today(row[0], row[1]), row[2]
        return None, ""

    def file(self, proposal: Proposal, decision: Decision) -> None:
        """Record a study, unless the steward has decided on it meanwhile."""
        text = proposal.model_dump_json(exclude_defaults=True)
        with self._db:
            self._db.execute(
                "INSERT INTO studies VALUES (?, ?, ?, ?, NULL, '', NULL) ON CONFLICT DO UPDATE "
                "SET decision = excluded.decision WHERE decision IN ('waiting', 'standing')",
                [proposal.id, text, time.time(), decision],
            )

    def full(self) -> bool:
        query = "SELECT count(*) FROM studies WHERE decision = 'waiting'"
        return bool(self._db.execute(query).fetchone()[0] >= MAX_WAITING)

    def all(self, prefix: str = "") -> list[Case]:
        """Oldest first."""
        query = (
            "SELECT id, proposal, asked, decision, until, note FROM studies "
            "WHERE 1 IN (instr(id, :start), instr(first_id, :start)) ORDER BY asked"
        )
        rows = self._db.execute(query, {"start": prefix}).fetchall()
        return [
            Case(
                id, Proposal.model_validate_json(text), asked, _today(decision, until), until, note
            )
            for id, text, asked, decision, until, note in rows
        ]

    def find(self, prefix: str) -> Case:
        cases = self.all(prefix) if prefix else []
        if len(cases) != 1:
            found = f"{len(cases)} studies have" if cases else "no study has"
            raise StudyError(f"{found} the id {prefix!r}; `fedfit site studies` lists them")
        return cases[0]

    def decide(
        self, prefix: str, decision: Decision, until: float | None = None, note: str = ""
    ) -> None:
        with self._db:
            self._db.execute(
                "UPDATE studies SET decision = ?, until = ?, note = ? WHERE id = ?",
                [decision, until, note, self.find(prefix).id],
            )


def _today(decision: Decision, until: float | None) -> Decision:
    return "expired" if until is not None and until <= time.time() else decision

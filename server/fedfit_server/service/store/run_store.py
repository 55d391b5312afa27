"""Runs, their rounds and totals, and their results.

A transaction that writes begins with its write: SQLite waits for the lock only then.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Engine, delete, func, insert, select, update

from fedfit_common.protocol import wire
from fedfit_common.protocol.service import Failure
from fedfit_server.federation.rounds import Progress, Round, Totals, Traffic, Wait
from fedfit_server.service.records import (
    ACTIVE,
    RESUMABLE,
    Run,
    RunPage,
    RunState,
    Usage,
)
from fedfit_server.service.store.tables import now, results, rounds, runs, totals

_RUNS = select(*(runs.c[name] for name in Run.model_fields))


class RunStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.on_change: Callable[[str], None] = lambda id: None

    def add(self, run: Run) -> None:
        with self._changing(run.id) as connection:
            connection.execute(insert(runs).values(**run.model_dump(), usage={}))

    def get(self, id: str) -> Run | None:
        with self.engine.connect() as connection:
            row = connection.execute(_RUNS.where(runs.c.id == id)).mappings().first()
        return Run.model_validate(row) if row else None

    def page(self, limit: int | None, offset: int, states: Collection[RunState]) -> RunPage:
        """No states means all."""
        where = [runs.c.state.in_(states)] if states else []
        query = _RUNS.where(*where).order_by(runs.c.number.desc()).limit(limit).offset(offset)
        with self.engine.connect() as connection:
            found = [Run.model_validate(row) for row in connection.execute(query).mappings()]
            total = connection.execute(select(func.count(runs.c.number)).where(*where)).scalar_one()
        return RunPage(runs=found, total=total)

    def counts(self) -> dict[str, int]:
        with self.engine.connect() as connection:
            query = select(runs.c.state, func.count()).group_by(runs.c.state)
            return dict(connection.execute(query).all())

    def move(
        self,
        id: str,
        state: RunState,
        *,
        since: Collection[RunState] = ACTIVE,
        waiting: dict[str, Wait] | None = None,
        error: Failure | None = None,
        result: str | None = None,
    ) -> bool:
        """Change the state if it is one of `since`, and say whether it was."""
        change = update(runs).where(runs.c.id == id, runs.c.state.in_(since))
        change = change.values(
            state=state,
            waiting={site: wait.model_dump(mode="json") for site, wait in (waiting or {}).items()},
            error=error and error.model_dump(),
            ended_at=None if state in ACTIVE else now(),
        )
        with self._changing(id) as connection:
            if not connection.execute(change).rowcount:
                return False
            if result:
                connection.execute(insert(results).values(run=id, body=result))
            if state not in ACTIVE + RESUMABLE:
                connection.execute(delete(totals).where(totals.c.run == id))
        return True

    def delete(self, id: str) -> None:
        with self._changing(id) as connection:
            for table in (results, totals, rounds):
                connection.execute(delete(table).where(table.c.run == id))
            connection.execute(delete(runs).where(runs.c.id == id))

    def add_round(self, id: str, round: Round, request: str, learnt: Totals) -> None:
        """`request` is the digest of what was asked. The primary key refuses a doubled round."""
        key = {"run": id, "number": round.number}
        row = {
            "phase": round.phase,
            "seconds": round.seconds,
            "questions": round.questions,
            "progress": _progress(round),
            "traffic": {name: [t.seconds, t.sent, t.received] for name, t in round.sites.items()},
        }
        body = wire.encode(learnt)
        change = update(runs).where(runs.c.id == id).values(rounds=round.number)
        if round.questions == ["open"] and learnt.sums:
            opened = learnt.sums[0]
            change = change.values(extent=[int(opened["rows"].round()), opened["x"].size])
        with self._changing(id) as connection:
            connection.execute(insert(rounds), key | row)
            connection.execute(insert(totals), key | {"request": request, "body": body})
            usage = _usage(connection, id)
            if not learnt.refusal:  # such a round has no measurements
                for name, traffic in round.sites.items():
                    usage[name] = _add(usage.get(name) or Usage(), traffic)
            stored = {name: used.model_dump() for name, used in usage.items()}
            connection.execute(change.values(usage=stored))

    def set_progress(self, id: str, round: Round) -> None:
        change = update(rounds).where(rounds.c.run == id, rounds.c.number == round.number)
        with self._changing(id) as connection:
            connection.execute(change.values(progress=_progress(round)))

    def rounds(self, id: str, after: int = 0, traffic: bool = True) -> list[Round]:
        """Without `traffic`, each round's `sites` is left empty, which is far quicker."""
        columns = [column for column in rounds.c if traffic or column is not rounds.c.traffic]
        query = select(*columns).where(rounds.c.run == id, rounds.c.number > after)
        with self.engine.connect() as connection:
            rows = connection.execute(query.order_by(rounds.c.number)).mappings().all()
        return [_round(row) for row in rows]

    def totals(self, id: str, number: int) -> tuple[str, Totals]:
        """The digest of the round's request, and its totals."""
        query = select(totals).where(totals.c.run == id, totals.c.number == number)
        with self.engine.connect() as connection:
            row = connection.execute(query).one()
        return row.request, wire.decode(Totals, row.body)

    def usage(self, id: str) -> dict[str, Usage]:
        with self.engine.connect() as connection:
            return _usage(connection, id)

    def result(self, id: str) -> str:
        with self.engine.connect() as connection:
            return str(connection.scalar(select(results.c.body).where(results.c.run == id)))

    @contextmanager
    def _changing(self, id: str) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            yield connection
        self.on_change(id)


def _progress(round: Round) -> str:
    return json.dumps([asdict(progress) for progress in round.progress])


def _round(row: Any) -> Round:
    traffic = {name: Traffic(*values) for name, values in row.get("traffic", {}).items()}
    progress = [Progress(**fields) for fields in json.loads(row["progress"])]
    return Round(row["number"], row["phase"], row["questions"], row["seconds"], traffic, progress)


def _usage(connection: Connection, id: str) -> dict[str, Usage]:
    stored = connection.execute(select(runs.c.usage).where(runs.c.id == id)).scalar_one()
    return {name: Usage(**fields) for name, fields in stored.items()}


def _add(usage: Usage, traffic: Traffic) -> Usage:
    return Usage(
        rounds=usage.rounds + 1,
        seconds=usage.seconds + traffic.seconds,
        last_seconds=traffic.seconds,
        sent=usage.sent + traffic.sent,
        received=usage.received + traffic.received,
    )

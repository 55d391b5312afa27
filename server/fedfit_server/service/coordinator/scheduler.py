"""Runs: each on a thread of its own, so that neither a solve nor a wait holds up the API."""

import asyncio
import logging
import secrets
import threading
from collections.abc import AsyncIterator, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from sqlalchemy.exc import OperationalError

from fedfit_common import __version__
from fedfit_common.errors import Conflict, NotFound, StudyError
from fedfit_common.service.retry import retrying
from fedfit_common.study.definition import Study
from fedfit_server.analyses.base import Analysis
from fedfit_server.analyses.registry import analysis_of, kind_of
from fedfit_server.federation.broadcast import Timeouts
from fedfit_server.federation.rounds import Round
from fedfit_server.results.result import Result
from fedfit_server.service.coordinator.attempt import Attempt
from fedfit_server.service.coordinator.changes import Changes
from fedfit_server.service.coordinator.sites import Sites
from fedfit_server.service.records import ACTIVE, RESUMABLE, Run, RunPage, RunState, Update, Usage
from fedfit_server.service.settings import Settings
from fedfit_server.service.store.run_store import RunStore
from fedfit_server.service.store.tables import now

MAX_ACTIVE, MAX_ACTIVE_EACH = 1000, 500
WIND_DOWN_SECONDS = 5

log = logging.getLogger(__name__)


class _Job(NamedTuple):
    attempt: Attempt
    future: Future[None]


class Runs:
    def __init__(self, store: RunStore, settings: Settings, changes: Changes, sites: Sites) -> None:
        self._store = store
        self._changes, store.on_change = changes, changes.notify
        self._sites = sites
        self._timeouts = Timeouts(
            settings.attempt_seconds, settings.outage_seconds, settings.approval_seconds
        )
        self._threads = ThreadPoolExecutor(settings.max_runs, "run")
        self._under_way: dict[str, _Job] = {}
        self._steering = threading.Lock()
        self._closing = threading.Event()

    def get(self, id: str) -> Run:
        if run := id.isalnum() and self._store.get(id):
            return run
        raise NotFound(f"there is no run {id}")

    def page(self, limit: int = 50, offset: int = 0, states: Collection[RunState] = ()) -> RunPage:
        return self._store.page(limit, offset, states)

    def rounds(self, id: str, after: int = 0, traffic: bool = True) -> list[Round]:
        return self._store.rounds(self.get(id).id, after, traffic)

    def usage(self, id: str) -> dict[str, Usage]:
        return self._store.usage(self.get(id).id)

    def result(self, id: str, rounds: list[Round] | None = None) -> Any:
        """Of its kind of analysis. `rounds` saves reading them again."""
        if not (run := self.get(id)).has_result:
            raise Conflict(f"run {id} has no result: its state is {run.state}")
        kind = kind_of(run.analysis)
        return kind.with_rounds(kind.read(self._store.result(id)), rounds or self.rounds(id))

    def model(self, id: str) -> Result:
        if not self.get(id).has_model:
            raise Conflict(f"run {id} has no model to compare")
        result: Result = self.result(id, self.rounds(id, traffic=False))
        return result

    async def follow(self, id: str, after: int = 0) -> AsyncIterator[Update]:
        """Until the run is no longer active, or the server shuts down."""

        def read() -> Update:
            # The run first: if it has ended, no round can be missing from those read next.
            return Update(run=self.get(id), rounds=self._store.rounds(id, after))

        last: Round | None = None
        async for _ in self._changes.watch(id):
            update = await asyncio.to_thread(read)
            rounds = [round for round in update.rounds if round != last]
            yield Update(run=update.run, rounds=rounds)
            if not update.run.active:
                return
            if rounds:  # the latest round may yet gain progress, so read it again
                last, after = rounds[-1], rounds[-1].number - 1

    def submit(self, analysis: Analysis[Any], by: str, rerun_of: str | None = None) -> Run:
        run = Run(
            id=secrets.token_hex(6),
            state="queued",
            analysis=analysis.kind,
            study=analysis.study.model_dump(mode="json"),
            options=analysis.model_dump(mode="json", exclude={"study"}),
            sites=self._sites.choose(analysis.study.sites),
            submitted_by=by,
            rerun_of=rerun_of,
            version=__version__,
            created_at=now(),
        )
        with self._steering:
            self._check_room(by)
            self._store.add(run)
            self._launch(run, "run submitted")
        return run

    def rerun(self, id: str, by: str, without: Collection[str] = ()) -> Run:
        """The same settings on the same sites or, as a new study for each to judge, on fewer."""
        run = self.get(id)
        if strangers := [name for name in without if name not in run.sites]:
            raise StudyError(f"site {strangers[0]} took no part in run {id}")
        if not (sites := [name for name in run.sites if name not in without]):
            raise StudyError("a study needs at least one site")
        study = Study.parse(run.study)
        if without or self._sites.choose(study.sites) != sites:  # else its approvals still hold
            study = Study.parse({**run.study, "sites": sites})
        return self.submit(analysis_of(run.analysis, study, run.options), by, rerun_of=id)

    def cancel(self, id: str) -> Run:
        with self._steering:
            if not self._store.move(self.get(id).id, "cancelled"):
                raise Conflict(f"run {id} is not under way: its state is {self.get(id).state}")
            if job := self._under_way.get(id):
                job.attempt.broadcaster.cancel()
                job.future.cancel()
        log.info("run cancelled", extra={"run": id})
        return self.get(id)

    def resume(self, id: str) -> Run:
        with self._steering:
            if not (run := self.get(id)).resumable:
                raise Conflict(f"run {id} cannot be resumed: its state is {run.state}")
            self._wind_down(id)
            self._check_room(run.submitted_by)
            self._store.move(id, "queued", since=RESUMABLE)
            self._launch(run, "run resumed")
        return self.get(id)

    def delete(self, id: str, by: str) -> None:
        with self._steering:
            if self.get(id).active:
                raise Conflict(f"run {id} is under way; cancel it first")
            self._wind_down(id)
            self._store.delete(id)
        log.info("run deleted", extra={"run": id, "by": by})

    def start(self) -> None:
        """Go on with the runs that were active when the server last stopped."""
        with self._steering:
            for run in reversed(self._store.page(None, 0, ACTIVE).runs):
                if run.id not in self._under_way:
                    self._store.move(run.id, "queued")
                    self._launch(run, "run continued")

    def interrupt(self) -> None:
        """Active runs stay so in the store, for the next start."""
        with self._steering:
            self._closing.set()
            for attempt, _ in self._under_way.values():
                attempt.broadcaster.cancel()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _unfinished(self) -> dict[str, _Job]:
        return {id: job for id, job in self._under_way.items() if not job.future.done()}

    def _check_room(self, by: str) -> None:
        """One analyst's runaway script leaves room for the others."""
        active = [job.attempt.run.submitted_by for job in self._unfinished().values()]
        if active.count(by) >= MAX_ACTIVE_EACH:
            raise Conflict(f"{by} has {MAX_ACTIVE_EACH} runs queued or under way; let some end")
        if len(active) >= MAX_ACTIVE:
            raise Conflict(f"{MAX_ACTIVE} runs are queued or under way; let some end")

    def _wind_down(self, id: str) -> None:
        """A cancelled run's thread may yet store a round."""
        job = self._unfinished().get(id)
        if job and wait([job.future], WIND_DOWN_SECONDS).not_done:
            raise Conflict(f"run {id} is still finishing a computation; try again shortly")

    def _launch(self, run: Run, event: str) -> None:
        attempt = Attempt(run, self._store, self._sites, self._timeouts)
        log.info(event, extra={"run": run.id, "by": run.submitted_by})
        self._under_way = self._unfinished()
        self._under_way[run.id] = _Job(attempt, self._threads.submit(self._persist, attempt))

    def _persist(self, attempt: Attempt) -> None:
        """An outage of the database only delays a run."""

        def tell(cause: str) -> None:
            log.error("database failed", extra={"run": attempt.run.id, "error": cause})

        retrying(lambda: None if self._closing.is_set() else attempt(), OperationalError, tell)()

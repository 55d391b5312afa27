"""One go at a run, from its first round or its stored ones to whatever end it comes to."""

import logging
from collections.abc import Callable
from typing import Any

from sqlalchemy.exc import OperationalError

from fedfit_common.errors import Cancelled, FedfitError, SiteError
from fedfit_common.protocol.service import Failure
from fedfit_server.analyses.registry import analysis_of
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.rounds import Wait
from fedfit_server.service.coordinator.journal import StoredJournal
from fedfit_server.service.coordinator.sites import Sites
from fedfit_server.service.records import Run, RunState
from fedfit_server.service.store.run_store import RunStore

log = logging.getLogger(__name__)


class Attempt:
    def __init__(
        self,
        run: Run,
        store: RunStore,
        sites: Sites,
        timeouts: Timeouts,
        changed: Callable[[], None],
    ) -> None:
        self.run = run
        self.broadcaster = Broadcaster(timeouts, self._note_waits)
        self._store = store
        self._sites = sites
        self._changed = changed

    def __call__(self) -> None:
        """Raises OperationalError if the database is away, and leaves the run active."""
        try:
            if self._move("running"):
                self._analyse()
        except Cancelled:
            pass  # the analyst's cancellation is stored already, and a shutdown changes nothing
        except OperationalError:
            raise
        except FedfitError as error:
            self._end(
                "stopped" if isinstance(error, SiteError) else "failed", Failure.relayed(error)
            )
        except Exception as error:
            log.exception("run crashed", extra={"run": self.run.id})
            message = f"a fault in the server ({type(error).__name__}); its log has the details"
            self._end("failed", Failure(code="server", message=message))

    def _analyse(self) -> None:
        run, broadcaster = self.run, self.broadcaster
        journal = StoredJournal(self._store, run, self._changed)
        analysis = analysis_of(run.analysis, run.study, run.options)
        links = self._sites.links(run.sites, broadcaster)
        result = analysis.run(
            Federation(links, run=run.id, journal=journal, broadcaster=broadcaster)
        )
        self._end(
            analysis.outcome(result), result=analysis.with_rounds(result, []).model_dump_json()
        )

    def _note_waits(self, waits: dict[str, Wait]) -> None:
        if self._move("waiting" if waits else "running", waiting=waits) and waits:
            causes = {site: wait.cause for site, wait in waits.items()}
            log.info("run waiting", extra={"run": self.run.id, "sites": causes})

    def _end(
        self, state: RunState, error: Failure | None = None, result: str | None = None
    ) -> None:
        if self._move(state, error=error, result=result):
            log.info(f"run {state}", extra={"run": self.run.id, "error": error and error.message})

    def _move(self, state: RunState, **details: Any) -> bool:
        """False once the run has been cancelled."""
        moved = self._store.move(self.run.id, state, **details)
        self._changed()
        return moved

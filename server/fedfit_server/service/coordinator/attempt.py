"""One go at a run. It stores each round before anyone sees it, and replays the stored ones."""

import hashlib
import logging
from typing import Any

from prometheus_client import Counter, Histogram
from sqlalchemy.exc import OperationalError

from fedfit_common import __version__
from fedfit_common.errors import Cancelled, FedfitError, ServerError, SiteError
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import Request
from fedfit_common.protocol.service import Failure
from fedfit_server.analyses.registry import analysis_of
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.federation import Federation, Journal
from fedfit_server.federation.rounds import Round, Totals, Wait
from fedfit_server.service.coordinator.sites import Sites
from fedfit_server.service.records import Run, RunState
from fedfit_server.service.store.run_store import RunStore

_SECONDS = Histogram("fedfit_round_seconds", "Time from a request to its totals.", ["phase"])
_BYTES = Counter("fedfit_site_bytes", "Bytes to and from sites in rounds.", ["site", "direction"])

log = logging.getLogger(__name__)


class Attempt(Journal):
    def __init__(self, run: Run, store: RunStore, sites: Sites, timeouts: Timeouts) -> None:
        self.run, self._store, self._sites = run, store, sites
        self.broadcaster = Broadcaster(timeouts, self._note_waits)
        self._earlier: list[Round] = []
        self._asked = ""

    def __call__(self) -> None:
        """Raises OperationalError if the database is away, and leaves the run active."""
        try:
            if self._store.move(self.run.id, "running"):
                self._analyse(self.run)
        except Cancelled:
            pass  # the analyst's cancellation is stored already, and a shutdown changes nothing
        except OperationalError:
            raise
        except FedfitError as error:
            state: RunState = "stopped" if isinstance(error, SiteError) else "failed"
            self._end(state, Failure.relayed(error))
        except Exception as error:
            log.exception("run crashed", extra={"run": self.run.id})
            message = f"a fault in the server ({type(error).__name__}); its log has the details"
            self._end("failed", Failure(code="server", message=message))

    def recall(self, number: int, request: Request) -> tuple[Round, Totals] | None:
        self._asked = hashlib.sha256(wire.encode_set_keys(request)).hexdigest()
        if number > len(self._earlier):
            return None
        asked, totals = self._store.totals(self.run.id, number)
        # Other numerical libraries, say, can make a method take another turn.
        if asked != self._asked:
            raise _untrusted(f"round {number} now asks something other than it did")
        return self._earlier[number - 1], totals

    def record(self, round: Round, totals: Totals) -> None:
        self._store.add_round(self.run.id, round, self._asked, totals)
        _SECONDS.labels(round.phase).observe(round.seconds)
        for site, traffic in round.sites.items():
            _BYTES.labels(site, "sent").inc(traffic.sent)
            _BYTES.labels(site, "received").inc(traffic.received)

    def update(self, round: Round) -> None:
        if round.number >= len(self._earlier):  # those before have all their progress stored
            self._store.set_progress(self.run.id, round)

    def _analyse(self, run: Run) -> None:
        if run.version != __version__:
            raise _untrusted(f"fedfit {run.version} began it, and this is {__version__}")
        self._earlier = self._store.rounds(run.id)
        analysis = analysis_of(run.analysis, run.study, run.options)
        links = self._sites.links(run.sites, self.broadcaster)
        federation = Federation(links, run=run.id, journal=self, broadcaster=self.broadcaster)
        result = analysis.with_rounds(analysis.run(federation), [])
        self._end(analysis.outcome(result), result=result.model_dump_json())

    def _note_waits(self, waits: dict[str, Wait]) -> None:
        if (
            self._store.move(self.run.id, "waiting" if waits else "running", waiting=waits)
            and waits
        ):
            causes = {site: wait.cause for site, wait in waits.items()}
            log.info("run waiting", extra={"run": self.run.id, "sites": causes})

    def _end(self, state: RunState, error: Failure | None = None, **result: Any) -> None:
        if self._store.move(self.run.id, state, error=error, **result):
            log.info(f"run {state}", extra={"run": self.run.id, "error": error and error.message})


def _untrusted(cause: str) -> ServerError:
    return ServerError(f"the stored rounds cannot be replayed: {cause}. Run the study again")

"""Stores each round before anyone sees it, and replays the stored ones on a later attempt."""

import hashlib
from collections.abc import Callable

from prometheus_client import Counter, Histogram

from fedfit_common import __version__
from fedfit_common.errors import ServerError
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import Request
from fedfit_server.federation.federation import Journal
from fedfit_server.federation.rounds import Round, Totals
from fedfit_server.service.records import Run
from fedfit_server.service.store.run_store import RunStore

_SECONDS = Histogram("fedfit_round_seconds", "Time from a request to its totals.", ["phase"])
_BYTES = Counter("fedfit_site_bytes", "Bytes to and from sites in rounds.", ["site", "direction"])


class StoredJournal(Journal):
    def __init__(self, store: RunStore, run: Run, changed: Callable[[], None]) -> None:
        if run.version != __version__:
            raise _untrusted(f"fedfit {run.version} began it, and this is {__version__}")
        self._store = store
        self._id = run.id
        self._changed = changed
        self._earlier = store.rounds(run.id)
        self._asked = ""

    def recall(self, number: int, request: Request) -> tuple[Round, Totals] | None:
        self._asked = hashlib.sha256(wire.encode_set_keys(request)).hexdigest()
        if number > len(self._earlier):
            return None
        asked, totals = self._store.totals(self._id, number)
        # Other numerical libraries, say, can make a method take another turn.
        if asked != self._asked:
            raise _untrusted(f"round {number} now asks something other than it did")
        return self._earlier[number - 1], totals

    def record(self, round: Round, totals: Totals) -> None:
        self._store.add_round(self._id, round, self._asked, totals)
        self._changed()
        _SECONDS.labels(round.phase).observe(round.seconds)
        for site, traffic in round.sites.items():
            _BYTES.labels(site, "sent").inc(traffic.sent)
            _BYTES.labels(site, "received").inc(traffic.received)

    def update(self, round: Round) -> None:
        if round.number >= len(self._earlier):  # those before have all their progress stored
            self._store.set_progress(self._id, round)
            self._changed()


def _untrusted(cause: str) -> ServerError:
    return ServerError(f"the stored rounds cannot be replayed: {cause}. Run the study again")

"""Bounds on callers: how many secrets an address may try, and how fast a token may call."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import HTTPConnection

from fedfit_common.errors import Throttled, Unidentified
from fedfit_common.service.bearer import digest
from fedfit_common.service.rate import Rate

MAX_GUESSES, WINDOW_SECONDS = 20, 60
BURST_SECONDS = 10

log = logging.getLogger(__name__)


class Throttle:
    def __init__(self, max_rate: float) -> None:
        self._lock = threading.Lock()
        self._rates: dict[str, Rate] = defaultdict(
            lambda: Rate(max_rate, burst=max(BURST_SECONDS * max_rate, 1))
        )
        self._accepted: set[str] = set()
        self._wrong: dict[str, set[str]] = {}
        self._window = time.monotonic()

    def call(self, holder: str) -> None:
        with self._lock:
            if not self._rates[holder].allows():
                raise Throttled(f"{holder} calls faster than the server's max_rate allows")

    @contextmanager
    def guess(self, connection: HTTPConnection, secret: str) -> Iterator[None]:
        """Around the check of a token or an invitation, which raises Unidentified if it is wrong.

        Many callers may share an address. So a stale secret counts once however often it comes,
        and one that has been accepted before is never held up.
        """
        address, hashed = connection.client.host if connection.client else "", digest(secret)
        with self._lock:
            if time.monotonic() - self._window > WINDOW_SECONDS:
                self._wrong, self._window = {}, time.monotonic()
            if len(self._wrong.get(address, ())) >= MAX_GUESSES and hashed not in self._accepted:
                raise Throttled("too many wrong tokens came from your address; wait a minute")
        try:
            yield
        except Unidentified as error:
            with self._lock:
                if hashed not in (wrong := self._wrong.setdefault(address, set())):
                    log.warning("denied", extra={"caller": address, "cause": str(error)})
                wrong.add(hashed)
            raise
        self._accepted.add(hashed)

"""Gets one request to all sites at once, and waits for every reply, within limits."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from fedfit_common.errors import Cancelled, Pending, Unreachable
from fedfit_common.protocol.envelope import Request
from fedfit_common.service.retry import pause
from fedfit_server.federation.links.base import Link, Message, Response
from fedfit_server.federation.rounds import Wait

SLOW_SECONDS = 2
LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class Timeouts:
    """Seconds to wait: for one attempt, for a site that is away, and for a steward's approval."""

    attempt: float = 60
    outage: float = 600
    approval: float = 3600


class Broadcaster:
    """Serves one run. `on_wait` hears of each change in who is waited for, and {} at the end."""

    def __init__(
        self,
        timeouts: Timeouts | None = None,
        on_wait: Callable[[dict[str, Wait]], None] | None = None,
    ) -> None:
        self.timeouts = timeouts or Timeouts()
        self._on_wait = on_wait
        self._waits: dict[str, Wait] = {}
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        """From any thread. The round under way, or else the next, raises Cancelled."""
        self._cancelled.set()

    def gather(self, links: Sequence[Link], request: Request) -> dict[str, Response]:
        """A response for each site, in the order of `links`. Never fewer."""
        message = Message(request, self.timeouts.attempt)
        return self.ask_all(links, lambda link: link.submit(message))

    def ask_all[T](self, links: Sequence[Link], ask: Callable[[Link], Future[T]]) -> dict[str, T]:
        self._check_cancelled()
        sites = pending = [_Attempts(link, ask, self.timeouts) for link in links]
        try:
            while pending := [site for site in pending if not site.advance()]:
                self._announce({site.link.name: site.wait for site in pending if site.wait})
                seconds = min(min(site.due for site in pending) - time.monotonic(), LOOK_SECONDS)
                if asked := [site.future for site in pending if not site.resting]:
                    wait(asked, seconds, FIRST_EXCEPTION)
                else:
                    self._cancelled.wait(seconds)
                self._check_cancelled()
        finally:
            for site in pending:
                site.future.cancel()
            self._announce({})
        return {site.link.name: site.future.result() for site in sites}

    def _announce(self, waits: dict[str, Wait]) -> None:
        if waits != self._waits and self._on_wait:
            self._on_wait(waits)
        self._waits = waits

    def _check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled("the run was cancelled")


class _Attempts[T]:
    """One site's attempts at one request. The run's one thread drives those of all sites."""

    def __init__(self, link: Link, ask: Callable[[Link], Future[T]], timeouts: Timeouts) -> None:
        self.link, self._ask, self._timeouts = link, ask, timeouts
        self.wait: Wait | None = None
        self._failures = 0
        self._heard = time.monotonic()
        self._pending_since: float | None = None
        self._attempt()

    def advance(self) -> bool:
        """Do what is due, and say whether the reply is in. Raises what waiting cannot cure."""
        now, attempt = time.monotonic(), self._timeouts.attempt
        if self.resting:
            if now >= self.due:
                self._attempt()
        elif self.future.done():
            try:
                self.future.result()
                return True
            except (Unreachable, Pending) as error:
                self._rest(error, now)
        elif now >= self.due and self.future.cancel():
            self._rest(Unreachable(self.link.name, f"no reply in {attempt:g} s"), now)
        elif not self.wait and now - self._heard > SLOW_SECONDS:
            limit = max(attempt, self._timeouts.outage)
            self._note("slow", "it has not answered yet", now - self._heard, limit)
        return False

    def _attempt(self) -> None:
        self.resting, self.due = False, time.monotonic() + self._timeouts.attempt
        self.future = self._ask(self.link)

    def _rest(self, error: Unreachable | Pending, now: float) -> None:
        if isinstance(error, Pending):
            self._heard, self._pending_since = now, self._pending_since or now
            waited, limit = now - self._pending_since, self._timeouts.approval
            self._note("approval", error.cause, waited, limit)
        else:
            waited, limit = now - self._heard, self._timeouts.outage
            self._note("outage", error.cause, waited, limit)
        if waited >= limit:
            advice = f"gave up after {waited:.0f} s" if limit else "ask again later"
            raise type(error)(error.site, f"{error.cause} ({advice})")
        self._failures += 1
        self.resting, self.due = True, now + min(pause(self._failures), limit - waited)

    def _note(
        self, reason: Literal["slow", "outage", "approval"], cause: str, waited: float, limit: float
    ) -> None:
        since = datetime.now(UTC) - timedelta(seconds=waited)
        if self.wait and self.wait.reason == reason:
            since = self.wait.since
        self.wait = Wait(
            reason=reason,
            cause=cause,
            since=since,
            until=since + timedelta(seconds=min(limit, 1e9)),
        )

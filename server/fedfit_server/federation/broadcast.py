"""Gets one request to all sites at once, and waits for every reply, within limits."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Literal

from fedfit_common.errors import Cancelled, Pending, Unreachable
from fedfit_common.protocol.envelope import Request
from fedfit_common.service.backoff import pauses
from fedfit_server.federation.links.base import Link, Message, Response

SLOW_SECONDS = 2
LOOK_SECONDS = 0.25

Reason = Literal["slow", "outage", "approval"]


@dataclass(frozen=True)
class Timeouts:
    """Seconds to wait: for one attempt, for a site that is away, and for a steward's approval."""

    attempt: float = 60
    outage: float = 600
    approval: float = 3600


@dataclass(frozen=True)
class Wait:
    """Why a round waits for a site, since when, and until when at most (epoch seconds)."""

    reason: Reason
    cause: str
    since: float
    until: float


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
        self._cancelled = False
        self._news: SimpleQueue[None] = SimpleQueue()

    def cancel(self) -> None:
        """From any thread. The round under way, or else the next, raises Cancelled."""
        self._cancelled = True
        self._news.put(None)

    def gather(self, links: Sequence[Link], request: Request) -> dict[str, Response]:
        """A response for each site, in the order of `links`. Never fewer."""
        self._check_cancelled()
        message = Message(request, self.timeouts.attempt)
        if all(link.hosted for link in links):  # nothing can be away, and nobody could approve
            futures = {link.name: link.submit(message) for link in links}
            return {name: future.result() for name, future in futures.items()}

        def wake(future: Future[Response]) -> None:
            # Each wake-up costs a thread switch, so only the last reply or a failure causes one.
            if future.cancelled() or future.exception() or all(e.future.done() for e in pending):
                self._news.put(None)

        pending: list[_Attempts] = []
        pending.extend(_Attempts(link, message, self.timeouts, wake) for link in links)
        try:
            self._await(pending)
        finally:
            for site in pending:
                site.future.cancel()
            self._announce({})
        return {site.link.name: site.future.result() for site in pending}

    def _await(self, pending: list[_Attempts]) -> None:
        while pending := [site for site in pending if not site.advance()]:
            self._announce({e.link.name: e.wait for e in pending if e.wait})
            pause = min(site.due for site in pending) - time.monotonic()
            with suppress(Empty):
                self._news.get(timeout=min(max(pause, 0), LOOK_SECONDS))
            self._check_cancelled()

    def _announce(self, waits: dict[str, Wait]) -> None:
        if waits != self._waits and self._on_wait:
            self._on_wait(waits)
        self._waits = waits

    def _check_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled("the run was cancelled")


class _Attempts:
    """One site's attempts at one request."""

    def __init__(
        self,
        link: Link,
        message: Message,
        timeouts: Timeouts,
        wake: Callable[[Future[Response]], None],
    ) -> None:
        self.link = link
        self.wait: Wait | None = None
        self._message = message
        self._timeouts = timeouts
        self._wake = wake
        self._pauses = pauses()
        self._heard = time.monotonic()
        self._pending_since: float | None = None
        self._attempt()

    def advance(self) -> bool:
        """Do what is due, and say whether the reply is in. Raises what waiting cannot cure."""
        now = time.monotonic()
        if self._resting:
            if now >= self.due:
                self._attempt()
        elif self.future.done():
            try:
                self.future.result()
            except (Unreachable, Pending) as error:
                self._rest(error)
            else:
                return True
        elif now >= self.due and self.future.cancel():
            self._rest(Unreachable(self.link.name, f"no reply in {self._timeouts.attempt:g} s"))
        elif not self.wait and now - self._heard > SLOW_SECONDS:
            since = time.time() - (now - self._heard)
            until = since + max(self._timeouts.attempt, self._timeouts.outage)
            self.wait = Wait("slow", "it has not answered yet", since, until)
        return False

    def _attempt(self) -> None:
        self._resting = False
        self.due = time.monotonic() + self._timeouts.attempt
        self.future = self.link.submit(self._message)
        self.future.add_done_callback(self._wake)

    def _rest(self, error: Unreachable | Pending) -> None:
        now = time.monotonic()
        reason: Reason
        if isinstance(error, Pending):
            self._heard, self._pending_since = now, self._pending_since or now
            reason, waited, limit = "approval", now - self._pending_since, self._timeouts.approval
        else:
            reason, waited, limit = "outage", now - self._heard, self._timeouts.outage
        if waited >= limit:
            advice = f"gave up after {waited:.0f} s" if limit else "ask again later"
            raise type(error)(error.site, f"{error.cause} ({advice})")
        same = self.wait and self.wait.reason == reason
        since = self.wait.since if self.wait and same else time.time() - waited
        self.wait = Wait(reason, error.cause, since, since + limit)
        self._resting = True
        self.due = now + min(next(self._pauses), limit - waited)

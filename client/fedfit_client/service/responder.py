"""Turns a request's bytes into a response's bytes, the same over REST and a dialled connection."""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from fedfit_client.privacy.audit import AuditLog
from fedfit_client.service.limits import check_values
from fedfit_client.service.settings import SiteSettings
from fedfit_client.site import Site
from fedfit_common import __version__
from fedfit_common.errors import BadRequest, Busy, DataError, FedfitError, Pending, explain
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import PROTOCOL, Request
from fedfit_common.protocol.service import Failure, mismatch
from fedfit_common.service.rate import Rate

WORKERS = 4
MAX_IN_FLIGHT = 64
MAX_NAMED_ERRORS = 50
QUICK_SECONDS, QUICK_BYTES = 0.005, 2**16
_UNKNOWN = {"extra_forbidden", "literal_error", "union_tag_invalid"}

log = logging.getLogger(__name__)


class Outgoing(NamedTuple):
    status: int
    body: bytes


class Incoming(NamedTuple):
    body: bytes
    binary: bool = True
    binary_reply: bool = True
    kind: str | None = None
    """The one kind of question that the route takes, if not all."""


class Responder:
    """Its methods belong to the event loop, and keep all long work off it."""

    def __init__(self, site: Site, audit: AuditLog, settings: SiteSettings) -> None:
        self.site = site
        self._audit = audit
        self._rate = Rate(settings.max_rate, burst=max(settings.max_rate, 1))
        self._denials = Rate(0.1, burst=30)  # so that strangers cannot fill the disk
        self._unlogged = 0
        # The server asks again and again, and the steward needs telling once.
        self._tell = lru_cache(MAX_IN_FLIGHT)(log.info)
        self._workers = ThreadPoolExecutor(WORKERS, "answer")
        self._in_flight: dict[Incoming, asyncio.Future[Outgoing]] = {}
        self._pace: dict[str, float] = {}
        """For recent studies, the seconds that a gradient last took."""

    def admit(self) -> None:
        """Raises Busy, before a body is read."""
        if len(self._in_flight) >= MAX_IN_FLIGHT:
            raise Busy(self.site.name, f"it is working on {MAX_IN_FLIGHT} requests already")
        if not self._rate.allows():
            raise Busy(self.site.name, "requests arrive faster than its max_rate allows")

    def at_once(self, incoming: Incoming) -> Outgoing | None:
        """Answer in the event loop if the study's last gradients show that this will be quick.

        Handing a small sum to a thread and back would cost more than the sum.
        """
        if self._in_flight or len(incoming.body) > QUICK_BYTES:
            return None
        try:
            request = _parse(incoming)
        except BadRequest:
            return None
        seconds = self._pace.get(request.study, QUICK_SECONDS) * len(request.questions)
        if seconds >= QUICK_SECONDS or not _only_gradients(request):
            return None
        return self._respond(partial(self._handle, request), incoming.binary_reply)

    def exchange(self, incoming: Incoming) -> asyncio.Future[Outgoing]:
        """A retry joins the attempt still at work, so a long sum is not begun again and again."""
        if not (future := self._in_flight.get(incoming)):
            future = self._in_flight[incoming] = asyncio.get_running_loop().run_in_executor(
                self._workers, self._respond, partial(self._answer, incoming), incoming.binary_reply
            )
            future.add_done_callback(lambda _: self._in_flight.pop(incoming))
        return future

    def status(self, binary: bool = True) -> asyncio.Future[Outgoing]:
        """Not on the workers, which may all be busy."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(None, self._respond, self.site.status, binary)

    def deny(self, error: FedfitError, binary: bool = True, caller: str = "") -> Outgoing:
        """Turn a request away before it reaches the door."""
        if self._denials.allows():
            fields = {"cause": Failure.of(error).message, "caller": caller}
            log.warning("denied", extra=fields)
            with suppress(OSError):  # nothing leaves, so a full disk need not change the answer
                self._audit.append("denied", **fields, unlogged=self._unlogged)
            self._unlogged = 0
        else:
            self._unlogged += 1
        return _failure(error, binary)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def _answer(self, incoming: Incoming) -> BaseModel:
        try:
            request = _parse(incoming)
        except BadRequest as error:
            self._audit.append("malformed", cause=str(error)[:500], received=len(incoming.body))
            raise
        return self._handle(request)

    def _handle(self, request: Request) -> BaseModel:
        start = time.perf_counter()
        reply = self.site.handle(request)
        if _only_gradients(request):
            if len(self._pace) > MAX_IN_FLIGHT:
                self._pace.clear()
            self._pace[request.study] = (time.perf_counter() - start) / len(request.questions)
        return reply

    def _respond(self, produce: Callable[[], BaseModel], binary: bool) -> Outgoing:
        try:
            return Outgoing(200, _encode(produce(), binary))
        except FedfitError as error:
            if isinstance(error, DataError):
                log.warning("%s (`fedfit site check` shows more)", error)
            elif isinstance(error, Pending):
                self._tell(
                    "%s (first read `fedfit site studies`, or open `fedfit site page`)", error.cause
                )
            return _failure(error, binary)
        except Exception as error:
            # A library's message may quote a cell, and logs get shipped: keep only type and place.
            kind, stack = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            log.error("a request failed", extra={"error": kind, "stack": stack})
            message = f"it failed with {kind}; its steward finds the place in its log"
            return Outgoing(500, _encode(Failure(code="site", message=message), binary))


def _only_gradients(request: Request) -> bool:
    return {q.kind for q in request.questions} == {"gradient"}


def _failure(error: FedfitError, binary: bool) -> Outgoing:
    return Outgoing(error.status, _encode(Failure.of(error), binary))


def _encode(message: BaseModel, binary: bool) -> bytes:
    return wire.encode(message) if binary else message.model_dump_json().encode()


def _parse(incoming: Incoming) -> Request:
    body, binary, _, kind = incoming
    try:
        check_values(body, binary)
        fields = wire.unpack(body) if binary else from_json(body)
    except ValueError, TypeError:
        raise BadRequest(f"the body is not valid {'msgpack' if binary else 'JSON'}") from None
    if not isinstance(fields, dict):
        raise BadRequest("the body must be an object with study and questions")
    if type(version := fields.get("protocol")) is int and version != PROTOCOL:
        raise BadRequest(mismatch(site=PROTOCOL, server=version))
    if kind and isinstance(questions := fields.get("questions"), list):
        fields["questions"] = [{"kind": kind} | q if isinstance(q, dict) else q for q in questions]
    try:
        request = Request.model_validate(fields)
    except ValidationError as error:
        many = error.error_count() > MAX_NAMED_ERRORS
        cause = f"{error.error_count()} fields are wrong" if many else explain(error)
        if not many and any(item["type"] in _UNKNOWN for item in error.errors()):
            cause += f". The site runs fedfit {__version__}; if that came later, upgrade the site"
        raise BadRequest(cause) from None
    if kind and any(question.kind != kind for question in request.questions):
        raise BadRequest(f"this route takes only questions of kind {kind}; /v1/exchange takes all")
    return request

"""What REST and dialled-in links share: reading a site's responses, and trusting none of it."""

import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from fedfit_common.errors import FedfitError, SiteError, Unreachable, explain
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import Reply
from fedfit_common.protocol.service import EXCHANGE, STATUS, Failure, is_transient
from fedfit_common.protocol.status import Status
from fedfit_server.federation.links.base import Link, Message, Response

STATUS_SECONDS = 10


@dataclass(slots=True)
class Call[T]:
    """One attempt. Its future can be cancelled until the outcome is in."""

    operation: int
    body: bytes
    timeout: float
    read: Callable[[bytes, float], T]
    future: Future[T] = field(default_factory=Future)
    start: float = field(default_factory=time.perf_counter)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)


class NetworkLink(Link):
    def __init__(self, name: str) -> None:
        self.name = name
        self._closed = False

    def submit(self, message: Message) -> Future[Response]:
        def read(body: bytes, seconds: float) -> Response:
            reply = wire.decode(Reply, body)
            asked = len(message.request.questions)
            if len(reply.sums) != asked and (reply.sums or not message.request.roster):
                raise ValueError(f"it has {len(reply.sums)} answers to {asked} questions")
            return Response(reply, seconds, len(message.body), len(body))

        return self._start(Call(EXCHANGE, message.body, message.timeout, read))

    def status(self) -> Future[Status]:
        return self._start(
            Call(STATUS, b"", STATUS_SECONDS, lambda body, _: wire.decode(Status, body))
        )

    def close(self) -> None:
        self._closed = True

    @abstractmethod
    def _send(self, call: Call[Any]) -> None:
        """Without blocking. It ends in `_receive` or `call.fail`."""

    def _start[T](self, call: Call[T]) -> Future[T]:
        if self._closed:
            call.fail(SiteError(self.name, "its enrolment was revoked or replaced"))
        else:
            self._send(call)
        return call.future

    def _receive(self, call: Call[Any], status: int, body: bytes) -> None:
        seconds = time.perf_counter() - call.start
        if status != 200:
            return call.fail(self._failure(status, body))
        try:
            outcome = call.read(body, seconds)
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            return call.fail(Unreachable(self.name, f"its reply is unusable: {cause}"))
        with suppress(InvalidStateError):
            call.future.set_result(outcome)

    def _failure(self, status: int, body: bytes) -> FedfitError:
        try:
            return wire.decode(Failure, body).error(self.name)
        except ValueError:  # from a proxy on the way, or from some other service
            kind = Unreachable if is_transient(status) else SiteError
            return kind(self.name, f"its address answered HTTP {status}, and not as a site would")

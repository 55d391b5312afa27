"""The one method behind REST, dialled-in and in-process sites."""

from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import Reply, Request


@dataclass
class Message:
    """A request, encoded at most once however many sites receive it."""

    request: Request
    timeout: float = 60
    """How long one attempt may take, in seconds."""

    @cached_property
    def body(self) -> bytes:
        return wire.encode_set_keys(self.request)


@dataclass(slots=True)
class Response:
    """A reply, the time it took, and the bytes that went to the site and came back."""

    reply: Reply
    seconds: float
    sent: int = 0
    received: int = 0


class Link(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def hosted(self) -> bool:
        """Whether the site runs in this process."""

    def submit(self, message: Message) -> Future[Response]:
        """Start one attempt. A failure is a FedfitError that names the site."""

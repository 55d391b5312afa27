"""What carries a question to a site, and its reply back."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

from fedfit_common.errors import Unidentified
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.status import Status

if TYPE_CHECKING:
    from starlette.websockets import WebSocket

type Connection = Literal["rest", "dial-in", "hosted"]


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


class Link(ABC):
    """A failure of any of its futures is a FedfitError that names the site."""

    connection: ClassVar[Connection]
    hosted: ClassVar[bool] = False
    """Whether questions to this site stay on the server's machine."""
    name: str

    @abstractmethod
    def submit(self, message: Message) -> Future[Response]:
        """Start one attempt."""

    @abstractmethod
    def status(self) -> Future[Status]:
        """Ask the site what it serves."""

    def problem(self) -> str:
        """Why the site is away, if that is known without asking it."""
        return ""

    def attend(self, socket: WebSocket) -> Awaitable[None]:
        """Take over a connection that was opened with this site's token."""
        raise Unidentified("no site that dials in has that token")

    def close(self) -> None:  # noqa: B027
        """For good: runs that use this link stop at their next attempt."""

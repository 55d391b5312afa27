"""A site that dials in: requests go down the WebSocket that it keeps open, several at a time."""

import asyncio
import itertools
import logging
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from fedfit_common.errors import SiteError, Unreachable
from fedfit_common.protocol.service import FRAME, MAX_BODY_HEADER, oversize
from fedfit_server.federation.links.network import Call, NetworkLink

log = logging.getLogger(__name__)


class _Line:
    """One connection, and the calls in flight on it. Used only in its own event loop."""

    def __init__(self, socket: WebSocket) -> None:
        stated = socket.headers.get(MAX_BODY_HEADER, "")
        self.max_body = int(stated) if stated.isdecimal() else 0
        self.loop = asyncio.get_running_loop()
        self.outbox = asyncio.Queue[bytes]()
        self.calls: dict[int, Call[Any]] = {}

    def hang_up(self) -> None:
        self.loop.call_soon_threadsafe(self.outbox.shutdown)


class DialledLink(NetworkLink):
    """Outlives its connections, so a run goes on when the site dials in again."""

    connection = "dial-in"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._line: _Line | None = None
        self._numbers = itertools.count()

    def problem(self) -> str:
        return "" if self._line else "its connection was lost"

    async def attend(self, socket: WebSocket) -> None:
        """Accept an authenticated connection, in place of any other, and serve it until it ends."""
        await socket.accept()
        line = _Line(socket)
        older, self._line = self._line, line
        if older:
            older.hang_up()
        if self._closed:
            line.hang_up()
        log.info("site connected", extra={"site": self.name})
        reader = asyncio.create_task(self._read(socket, line))
        try:
            with suppress(WebSocketDisconnect, RuntimeError):  # Starlette's, once it has closed
                with suppress(asyncio.QueueShutDown):
                    while True:
                        await socket.send_bytes(await line.outbox.get())
                await socket.close()
        finally:
            reader.cancel()
            if self._line is line:
                self._line = None
            for call in line.calls.values():
                call.fail(Unreachable(self.name, "its connection was lost"))
            log.info("site disconnected", extra={"site": self.name})

    def close(self) -> None:
        super().close()
        if line := self._line:
            line.hang_up()

    def _send(self, call: Call[Any]) -> None:
        if line := self._line:
            line.loop.call_soon_threadsafe(self._post, line, call)
        else:
            call.fail(Unreachable(self.name, "it has not dialled in"))

    def _post(self, line: _Line, call: Call[Any]) -> None:
        if line is not self._line:
            return call.fail(Unreachable(self.name, "its connection was lost"))
        if 0 < line.max_body < len(call.body):  # the site would hang up, on other runs too
            return call.fail(SiteError(self.name, oversize(line.max_body)))
        # Forget the calls that were given up, so that a mute site cannot make them pile up.
        line.calls = {n: other for n, other in line.calls.items() if not other.future.done()}
        number = next(self._numbers) % 2**32
        line.calls[number] = call
        with suppress(asyncio.QueueShutDown):  # `attend` is about to fail all its calls
            line.outbox.put_nowait(FRAME.pack(number, call.operation) + call.body)

    async def _read(self, socket: WebSocket, line: _Line) -> None:
        """Until the connection ends, or carries something that is no frame."""
        try:
            while len(frame := (await socket.receive()).get("bytes") or b"") >= FRAME.size:
                number, status = FRAME.unpack_from(frame)
                if call := line.calls.pop(number, None):
                    self._receive(call, status, frame[FRAME.size :])
        finally:
            line.outbox.shutdown()

"""Dials out to the server and answers down that connection, so that no port need be open."""

import asyncio
import logging
import time
from contextlib import suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from fedfit_client.service.responder import Incoming, Outgoing, Responder
from fedfit_common.errors import Busy, Unavailable
from fedfit_common.protocol.service import DIAL_PATH, FRAME, MAX_BODY_HEADER, STATUS
from fedfit_common.service.outbound import CONNECT_SECONDS, Peer
from fedfit_common.service.retry import retrying

STEADY_SECONDS = 5

log = logging.getLogger(__name__)


async def dial(server: Peer, token: str, responder: Responder, max_body: int) -> None:
    """Until cancelled."""
    headers = {"authorization": f"Bearer {token}", MAX_BODY_HEADER: str(max_body)}

    def tell(cause: str) -> None:
        log.warning("not connected, and will keep trying", extra={"cause": cause})

    async def stay_connected() -> None:
        """Returns when a steady connection ends, so that the pauses start afresh."""
        start = time.monotonic()
        try:
            async with connect(
                f"ws{server.url.removeprefix('http')}{DIAL_PATH}",
                additional_headers=headers,
                ssl=server.tls,
                proxy=server.proxy,
                compression=None,
                open_timeout=CONNECT_SECONDS,
                close_timeout=1,
                max_size=FRAME.size + max_body,
            ) as connection:
                log.info("connected", extra={"server": server.url})
                await _attend(connection, responder)
        except ConnectionClosed as error:
            cause = f"the connection ended: {error.rcvd or error}"
            if time.monotonic() - start > STEADY_SECONDS:
                return tell(cause)
        except Exception as error:  # whatever it was, a site that stopped dialling is lost
            if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
                cause = "the server refuses this site: if revoked, it needs a new invitation"
            else:
                cause = await asyncio.to_thread(server.explain, error)
        raise Unavailable(cause)

    while True:
        await retrying(stay_connected, Unavailable, tell)()


async def _attend(connection: ClientConnection, responder: Responder) -> None:
    """Answers each call in a task of its own, until ConnectionClosed."""
    tasks: set[asyncio.Task[None]] = set()

    async def reply(number: int, work: Outgoing | asyncio.Future[Outgoing]) -> None:
        outgoing = work if isinstance(work, Outgoing) else await work
        with suppress(ConnectionClosed):
            await connection.send(FRAME.pack(number, outgoing.status) + outgoing.body)

    while True:
        frame = await connection.recv(decode=False)
        if len(frame) < FRAME.size:
            await connection.close(1002, "not a frame")
            continue
        number, operation = FRAME.unpack_from(frame)
        try:
            responder.admit()
        except Busy as error:
            await reply(number, responder.deny(error))
            continue
        incoming = Incoming(frame[FRAME.size :])
        if operation != STATUS and (outgoing := responder.at_once(incoming)):
            await reply(number, outgoing)
            continue
        work = responder.status() if operation == STATUS else responder.exchange(incoming)
        task = asyncio.create_task(reply(number, work))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

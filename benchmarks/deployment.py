"""A real server and site processes on loopback, with tokens, guards and audit on."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fedfit.remote import Client
from tests.server.federation import POLICY, connect, start_server, wait_online
from tests.support import Services, free_port


@contextmanager
def deployed(
    files: Sequence[Path], *, rest: bool, policy: str = POLICY, delay: float = 0
) -> Iterator[tuple[Client, str]]:
    """An analyst's client and the server's address. `delay` is for sites that dial out."""
    with TemporaryDirectory() as folder, Services(Path(folder)) as services:
        server = start_server(services)
        address = _relay(server.port, delay) if delay else server.url
        with connect(server) as client:
            sites = []
            for number, file in enumerate(files):
                name = f"site-{number}"
                enrol = "--server", address, "--invitation", client.invite(name).code
                sites.append(services.site(name, f"data={file}", *enrol, policy=policy, rest=rest))
            wait_online(client, sites)
            yield client, server.url


def _relay(target: int, delay: float) -> str:
    """The address of a relay that holds every byte back, in each direction."""

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        while data := await reader.read(2**20):
            loop.call_later(delay, writer.write, data)
        loop.call_later(delay, writer.close)

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):  # as the services stop
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    loop, port = asyncio.new_event_loop(), free_port()
    loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{port}"

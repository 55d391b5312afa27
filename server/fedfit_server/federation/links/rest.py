"""A site that the server calls at its REST address, over kept-alive connections."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from fedfit_common.errors import SiteError, Unreachable
from fedfit_common.protocol import wire
from fedfit_common.protocol.service import EXCHANGE, MAX_REPLY_BYTES, STATUS
from fedfit_common.service.outbound import CONNECT_SECONDS, Peer
from fedfit_server.federation.links.network import Call, NetworkLink

MAX_CALLS = 1024  # threads start only when all are busy, as while a site hangs
IDLE_SECONDS = 60  # less than a site waits, so that it never closes a connection as we use it


class RestLink(NetworkLink):
    connection = "rest"

    def __init__(
        self, name: str, url: str, token: str, ca: Path | None = None, insecure: bool = False
    ) -> None:
        super().__init__(name)
        self._peer = Peer(url, ca, insecure)
        self._routes = {
            EXCHANGE: ("POST", httpx.URL(f"{self._peer.url}/v1/exchange")),
            STATUS: ("GET", httpx.URL(f"{self._peer.url}/v1/status")),
        }
        self._headers = httpx.Headers({"accept": wire.MEDIA_TYPE, "content-type": wire.MEDIA_TYPE})
        if token:
            self._headers["authorization"] = f"Bearer {token}"
        # The bare transport: a client's cookies and redirects are unwanted, and take time.
        self._transport = self._peer.transport(limits=httpx.Limits(keepalive_expiry=IDLE_SECONDS))
        self._threads = ThreadPoolExecutor(MAX_CALLS, f"link-{name}")

    def close(self) -> None:
        super().close()
        self._transport.close()

    def _send(self, call: Call[Any]) -> None:
        self._threads.submit(self._call, call)

    def _call(self, call: Call[Any]) -> None:
        try:
            self._receive(call, *self._fetch(call))
        except httpx.TransportError as error:
            call.fail(Unreachable(self.name, self._peer.explain(error)))
        except Exception as error:
            call.fail(error)

    def _fetch(self, call: Call[Any]) -> tuple[int, bytes]:
        timeout = httpx.Timeout(call.timeout, connect=min(call.timeout, CONNECT_SECONDS))
        request = httpx.Request(
            *self._routes[call.operation],
            headers=self._headers,
            content=call.body,
            extensions={"timeout": timeout.as_dict()},
        )
        response = self._transport.handle_request(request)
        try:
            chunks, size = [], 0
            for chunk in response.iter_raw():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise SiteError(self.name, f"its reply exceeds {MAX_REPLY_BYTES} bytes")
            return response.status_code, b"".join(chunks)
        finally:
            response.close()

"""Calls to a server's API, by an analyst or an enrolling site. Each failure is a typed error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from fedfit_common.errors import FedfitError, ServerError, Unauthorized, Unavailable
from fedfit_common.protocol.service import Failure, is_transient
from fedfit_common.service.outbound import CONNECT_SECONDS, Peer, bad_certificate

# An event stream carries a comment every 15 s, so this much silence is a dead connection.
READ_SECONDS = 90


class Api:
    def __init__(self, peer: Peer, token: str = "") -> None:
        self._peer = peer
        self._http = httpx.Client(
            base_url=peer.url,
            transport=peer.transport(),
            headers={"authorization": f"Bearer {token}"} if token else None,
            timeout=httpx.Timeout(READ_SECONDS, connect=CONNECT_SECONDS),
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        with self.stream(method, path, body) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise ServerError(f"{self._peer.url} is not a fedfit server") from None

    @contextmanager
    def stream(self, method: str, path: str, body: object = None) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, json=body) as response:
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx.TransportError as error:
            kind = ServerError if bad_certificate(error) else Unavailable
            raise kind(self._peer.explain(error)) from None

    def _error(self, response: httpx.Response) -> FedfitError:
        url, status = self._peer.url, response.status_code
        try:
            failure = Failure.model_validate_json(response.read())
        except ValueError:  # from a proxy on the way, or from some other service
            cause = f"{url} answered HTTP {status}, and not as a fedfit server would"
            failure = Failure.of(ServerError(cause))
        if failure.code == Unauthorized.code and not failure.site:
            return ServerError(f"{url} is a site, not a server; give the server's address")
        return Unavailable(failure.message) if is_transient(status) else failure.error()

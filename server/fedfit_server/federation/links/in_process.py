"""A site in this process: the analyst's own data, or the server's."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from fedfit_common.errors import FedfitError, blame
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.status import Status
from fedfit_server.federation.links.base import Link, Message, Response


class Site(Protocol):
    name: str

    def handle(self, request: Request) -> Reply: ...

    def status(self) -> Status: ...


class LocalLink(Link):
    connection, hosted = "hosted", True

    def __init__(self, site: Site) -> None:
        self.site, self.name = site, site.name

    def submit(self, message: Message) -> Future[Response]:
        start = time.perf_counter()
        return self._now(
            lambda: Response(self.site.handle(message.request), time.perf_counter() - start)
        )

    def status(self) -> Future[Status]:
        return self._now(self.site.status)

    def _now[T](self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(call())
        except FedfitError as error:
            future.set_exception(blame(self.name, error))
        return future

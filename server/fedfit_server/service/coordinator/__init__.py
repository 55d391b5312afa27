"""All that the server does, behind one object that the API and the dashboard both call."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any

from sqlalchemy import URL

from fedfit_common.errors import Throttled
from fedfit_common.service.bearer import new_token
from fedfit_common.service.files import private_folder, sole_use, write_private
from fedfit_server.analyses.base import Analysis
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.base import Link
from fedfit_server.service.coordinator.changes import Changes
from fedfit_server.service.coordinator.scheduler import Runs
from fedfit_server.service.coordinator.sites import Sites
from fedfit_server.service.coordinator.throttle import Throttle
from fedfit_server.service.settings import ADMIN_TOKEN_FILE, Settings
from fedfit_server.service.store import Store

ANSWER_OUTAGE_SECONDS = 5
MAX_ANSWERING = 16  # each holds one of the API's 40 threads

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, settings: Settings, hosted: Sequence[Link] = ()) -> None:
        self.settings = settings
        self.throttle = Throttle(settings.max_rate)
        self._answering = threading.Semaphore(MAX_ANSWERING)
        private_folder(settings.state)
        with ExitStack() as stack:
            stack.enter_context(sole_use(settings.state))
            self.store = stack.enter_context(closing(open_store(settings, alone=True)))
            self.changes = Changes()
            self.tokens = self.store.tokens
            self.sites = Sites(self.store.sites, settings, self.changes, hosted)
            self.runs = Runs(self.store.runs, settings, self.changes, self.sites)
            if not self.tokens.admins():
                self._create_first_admin()
            self._opened = stack.pop_all()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        monitor = asyncio.create_task(self.sites.monitor())
        self.runs.start()
        try:
            yield
        finally:
            monitor.cancel()
            await asyncio.to_thread(self.close)

    def answer(self, analysis: Analysis[Any]) -> Any:
        """Unstored. The caller is waiting, so it waits for no steward, and briefly for a site."""
        names = self.sites.choose(analysis.study.sites)
        outage = min(self.settings.outage_seconds, ANSWER_OUTAGE_SECONDS)
        broadcaster = Broadcaster(Timeouts(self.settings.attempt_seconds, outage, approval=0))
        if not self._answering.acquire(blocking=False):
            raise Throttled(f"{MAX_ANSWERING} tables are being made already; try again shortly")
        try:
            links = self.sites.links(names, broadcaster)
            return analysis.run(Federation(links, broadcaster=broadcaster))
        finally:
            self._answering.release()

    def interrupt(self) -> None:
        """End the event streams and pause the runs, before the sites' connections are closed."""
        self.changes.close()
        self.runs.interrupt()

    def close(self) -> None:
        self.interrupt()
        self.runs.close()
        self.sites.close()
        self._opened.close()

    def _create_first_admin(self) -> None:
        given = self.settings.admin_token
        secret = given.get_secret_value() if given else new_token("fedfit")
        if not given:  # the file first, so that no crash leaves a token that nobody has
            path = self.settings.state / ADMIN_TOKEN_FILE
            write_private(path, f"{secret}\n")
            log.info("admin token written", extra={"path": path})
        self.tokens.create("admin", "admin", secret)


def open_store(settings: Settings, alone: bool = False) -> Store:
    if settings.database:
        return Store(settings.database.get_secret_value(), alone)
    path = settings.state / "server.db"
    # It holds the REST sites' tokens. SQLite gives its side files the same mode.
    path.touch(mode=0o600)
    return Store(URL.create("sqlite", database=str(path)))

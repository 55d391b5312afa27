"""One enrolled site: its link, and what the latest check on it found."""

import asyncio
import time
from datetime import datetime

from pydantic import ValidationError

from fedfit_common.errors import SiteError
from fedfit_common.protocol.status import Status
from fedfit_server.federation.links.dialled import DialledLink
from fedfit_server.federation.links.network import STATUS_SECONDS, NetworkLink
from fedfit_server.federation.links.rest import RestLink
from fedfit_server.service.records import SiteRecord
from fedfit_server.service.settings import Settings
from fedfit_server.service.store.site_store import Enrolment
from fedfit_server.service.store.tables import now


class Member:
    def __init__(self, enrolment: Enrolment, settings: Settings) -> None:
        self.name, self.url, self.digest = enrolment.name, enrolment.url, enrolment.digest
        self.revoked = enrolment.revoked_at is not None
        self.link: NetworkLink = DialledLink(self.name)
        if self.url and enrolment.token:
            self.link = RestLink(
                self.name, self.url, enrolment.token, settings.ca, settings.insecure
            )
        self.last_contact: datetime | None = enrolment.last_contact
        self.status = enrolment.status
        self.latency: float | None = None
        self.problem = "it has not answered yet"

    def record(self) -> SiteRecord:
        lost = isinstance(self.link, DialledLink) and not self.link.connected
        problem = self.problem or ("its connection was lost" if lost else "")  # since the check
        return SiteRecord(
            name=self.name,
            state="revoked" if self.revoked else "away" if problem else "online",
            connection="rest" if self.url else "dial-in",
            url=self.url,
            last_contact=self.last_contact,
            latency=self.latency,
            problem="" if self.revoked else problem,
            status=self.status,
        )

    async def check(self) -> None:
        start = time.perf_counter()
        self.problem = await self._ask()
        self.latency = None if self.problem else time.perf_counter() - start

    async def _ask(self) -> str:
        try:
            async with asyncio.timeout(STATUS_SECONDS):
                self.status = Status.model_validate(await asyncio.wrap_future(self.link.status()))
        except TimeoutError:
            return f"no reply in {STATUS_SECONDS} s"
        except ValidationError:
            return "its status is unreadable"
        except Exception as error:  # whatever it was, the checks on the other sites must go on
            return error.cause if isinstance(error, SiteError) else str(error)
        self.last_contact = now()
        return ""

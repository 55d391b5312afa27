"""One enrolled site: its link, and what the latest check on it found."""

import asyncio
import time
from datetime import datetime

from fedfit_common.errors import SiteError, Unreachable
from fedfit_server.federation.links.enrolled import link_to
from fedfit_server.federation.links.network import STATUS_SECONDS
from fedfit_server.service.records import SiteRecord
from fedfit_server.service.settings import Settings
from fedfit_server.service.store.site_store import Enrolment
from fedfit_server.service.store.tables import now


class Member:
    def __init__(self, enrolment: Enrolment, settings: Settings) -> None:
        self.name, self.url, self.digest = enrolment.name, enrolment.url, enrolment.digest
        self.revoked = enrolment.revoked_at is not None
        self.link = link_to(self.name, self.url, enrolment.token, settings.ca, settings.insecure)
        self.last_contact: datetime | None = enrolment.last_contact
        self.status = enrolment.status
        self.latency: float | None = None
        self.problem = "it has not answered yet"
        self.reached = False
        """Whether the latest check got an answer, if only that a file is unreadable."""

    def record(self) -> SiteRecord:
        problem = self.problem or self.link.problem()
        return SiteRecord(
            name=self.name,
            state="revoked" if self.revoked else "away" if problem else "online",
            connection=self.link.connection,
            url=self.url,
            last_contact=self.last_contact,
            latency=self.latency,
            problem="" if self.revoked else problem,
            status=self.status,
        )

    def is_same_site(self, other: Member) -> bool:
        """A site's key belongs to its state folder, whatever its name or address."""
        keys = [member.status and member.status.key for member in (self, other)]
        return bool((keys[0] and keys[0] == keys[1]) or (self.url and self.url == other.url))

    async def check(self) -> None:
        start = time.perf_counter()
        try:
            async with asyncio.timeout(STATUS_SECONDS):
                self.status = await asyncio.wrap_future(self.link.status())
        except TimeoutError:
            self.problem, self.reached = f"no reply in {STATUS_SECONDS} s", False
        except Exception as error:  # whatever it was, the checks on the other sites must go on
            self.problem = error.cause if isinstance(error, SiteError) else str(error)
            self.reached = not isinstance(error, Unreachable)
        else:
            self.problem, self.reached, self.last_contact = "", True, now()
        self.latency = None if self.problem else time.perf_counter() - start

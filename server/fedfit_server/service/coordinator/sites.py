"""The federation's sites: invitations, enrolment, revocation, and a regular check on each."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta

from sqlalchemy.exc import SQLAlchemyError

from fedfit_common.errors import (
    Conflict,
    FedfitError,
    NotFound,
    SettingsError,
    SiteError,
    StudyError,
    Unidentified,
)
from fedfit_common.protocol.service import Enrol
from fedfit_common.service.bearer import digest, new_token
from fedfit_server.federation.broadcast import Broadcaster
from fedfit_server.federation.links.base import Link
from fedfit_server.service.coordinator.changes import Changes
from fedfit_server.service.coordinator.member import Member
from fedfit_server.service.records import INVITATION_HOURS, Invitation, SiteRecord
from fedfit_server.service.settings import Settings
from fedfit_server.service.store.site_store import Enrolment, SiteStore
from fedfit_server.service.store.tables import now

# A site that is away is checked this often, so that its return shows quickly.
AWAY_SECONDS = 1
PROBE_SECONDS = 2

log = logging.getLogger(__name__)


class Sites:
    def __init__(
        self, store: SiteStore, settings: Settings, changes: Changes, hosted: Sequence[Link]
    ) -> None:
        self._store = store
        self._settings = settings
        self._changes = changes
        self._hosted = {link.name: link for link in hosted}
        self._enrolling = threading.RLock()
        # Replaced whole on each change, so that readers need no lock.
        self._members = {e.name: Member(e, settings) for e in store.all()}
        for name in self._hosted:
            if name in self._enrolled():
                raise SettingsError(f"a site named {name} is enrolled; set another lead_name")

    def all(self) -> list[SiteRecord]:
        records = {name: member.record() for name, member in self._members.items()}
        for name in set(self._store.invited().values()).difference(self._enrolled()):
            records[name] = SiteRecord(name=name, state="invited")
        for name, link in self._hosted.items():
            records[name] = SiteRecord(
                name=name, state="online", connection=link.connection, status=link.status().result()
            )
        return [records[name] for name in sorted(records)]

    def choose(self, names: Sequence[str] | None) -> list[str]:
        """The named sites or else all, also those that are away. Hosted sites lead."""
        if not (known := [*self._hosted, *sorted(self._enrolled())]):
            raise StudyError("no site is enrolled yet")
        if unknown := [name for name in names or () if name not in known]:
            raise StudyError(f"no site {unknown[0]} is enrolled; the sites are {', '.join(known)}")
        return list(dict.fromkeys(names or known))

    def links(self, names: Sequence[str], broadcaster: Broadcaster) -> list[Link]:
        """Of sites that are known to differ, which may mean waiting for one to say who it is."""
        members = self._enrolled()
        known = self._hosted | {name: member.link for name, member in members.items()}
        if gone := [name for name in names if name not in known]:
            raise SiteError(gone[0], "it is no longer enrolled")
        links = [known[name] for name in names]
        statuses = {name: m.status for name, m in members.items() if m.status and m.reached}
        unheard = [link for link in links if link.name not in statuses]
        statuses |= broadcaster.ask_all(unheard, lambda link: link.status())
        first: dict[str, str] = {}
        for name in names:
            if (key := statuses[name].key) and first.setdefault(key, name) != name:
                raise StudyError(_twice(first[key], name))
        return links

    def invite(self, name: str, hours: float = INVITATION_HOURS) -> Invitation:
        """A site that is already enrolled keeps its credentials until the code is used."""
        self._check_not_hosted(name)
        expires_at = now() + timedelta(hours=hours)
        invitation = Invitation(
            name=name,
            code=new_token("invitation"),
            expires_at=expires_at,
            replaces=name in self._enrolled(),
        )
        with self._enrolling:
            self._store.invite(name, digest(invitation.code), expires_at)
        log.info("site invited", extra={"site": name})
        self._changes.notify()
        return invitation

    def enrol(self, request: Enrol) -> str:
        """Redeem an invitation, and return the site's name."""
        with self._enrolling:
            name = self._store.invited().get(digest(request.invitation))
            holder = self._holder(request.token)
            if name is None and holder:  # it did not get our first reply
                return holder.name
            if name is None:
                raise Unidentified("the invitation is unknown, used or expired; ask for a new one")
            if holder and holder.name != name:
                raise Conflict(f"site {holder.name} has that token; each site needs its own")
            if (former := request.enrolled_as) != name and former in self._enrolled():
                raise Conflict(
                    f"the invitation is for {name}, and this state folder is {former}'s: give "
                    f"{name} its own --state or, to rename the site, have {former} revoked first"
                )
            kept = request.token if request.url else None
            self._put(Enrolment(name, request.url, kept, digest(request.token)), "site enrolled")
        return name

    def register(self, name: str, url: str, token: str) -> SiteRecord:
        """Enrol a site that is already serving, by its address and its token."""
        enrolment, status = Enrolment(name, url, token), None
        probe = Member(enrolment, self._settings).link
        with closing(probe), suppress(FedfitError, TimeoutError):  # else its first run finds out
            status = probe.status().result(PROBE_SECONDS)
        return self._put(replace(enrolment, status=status), "site registered").record()

    def revoke(self, name: str) -> None:
        """Forget the site's credentials and any invitation, and cut its connection."""
        with self._enrolling:
            if name not in (record.name for record in self.all()):
                raise NotFound(f"there is no site {name}")
            last = self._members[name].last_contact if name in self._members else None
            self._put(Enrolment(name, revoked_at=now(), last_contact=last), "site revoked")

    def caller(self, token: str) -> Link:
        if member := self._holder(token):
            return member.link
        raise Unidentified("no site that dials in has that token")

    async def monitor(self) -> None:
        """Check on every site, each at its own pace, until cancelled."""
        checks: dict[Member, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            async for _ in self._changes.watch():
                members = set(self._enrolled().values())
                for member in members - checks.keys():
                    checks[member] = group.create_task(self._keep_checking(member))
                for member in checks.keys() - members:
                    checks.pop(member).cancel()

    def close(self) -> None:
        for member in self._members.values():
            member.link.close()
            self._remember(member)

    async def _keep_checking(self, member: Member) -> None:
        heartbeat = self._settings.heartbeat_seconds
        while True:
            before = member.problem, member.status
            await member.check()
            if (member.problem, member.status) != before:
                event = "site away" if member.problem else "site online"
                log.info(event, extra={"site": member.name, "problem": member.problem})
                await asyncio.to_thread(self._remember, member)
                self._changes.notify()
            await asyncio.sleep(min(heartbeat, AWAY_SECONDS) if member.problem else heartbeat)

    def _remember(self, member: Member) -> None:
        try:
            if member.last_contact and member.status:
                self._store.note_contact(member.name, member.last_contact, member.status)
        except SQLAlchemyError:
            log.exception("cannot store a site's last contact", extra={"site": member.name})

    def _enrolled(self) -> dict[str, Member]:
        return {name: member for name, member in self._members.items() if not member.revoked}

    def _holder(self, token: str) -> Member | None:
        wanted = digest(token)
        return next((m for m in self._members.values() if m.digest == wanted), None)

    def _put(self, enrolment: Enrolment, event: str) -> Member:
        self._check_not_hosted(enrolment.name)
        member = Member(enrolment, self._settings)
        with self._enrolling:
            for other in self._enrolled().values():
                if other.name != member.name and other.is_same_site(member):
                    raise Conflict(_twice(other.name, member.name))
            self._store.put(enrolment)
            older = self._members.get(member.name)
            self._members = {**self._members, member.name: member}
        if older:
            older.link.close()
        log.info(event, extra={"site": member.name, "url": member.url})
        self._changes.notify()
        return member

    def _check_not_hosted(self, name: str) -> None:
        if name in self._hosted:
            raise Conflict(f"{name} is the server's own site, which its settings govern")


def _twice(first: str, second: str) -> str:
    return f"{first} and {second} are one site, whose rows would count twice: keep only one name"

"""Enrolled sites, and the invitations that are still open."""

from dataclasses import dataclass, field
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import Engine, delete, insert, select

from fedfit_common.protocol.status import Status
from fedfit_server.service.store.tables import invitations, now, sites


@dataclass(frozen=True)
class Enrolment:
    """With a `url`, we present `token` there. Without, the site dials in with its token."""

    name: str
    url: str | None = None
    token: str | None = field(default=None, repr=False)
    digest: str | None = None
    """Of the token that the site enrolled with, if it enrolled by invitation."""
    revoked_at: datetime | None = None
    last_contact: datetime | None = None
    status: Status | None = None


class SiteStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> list[Enrolment]:
        with self.engine.connect() as connection:
            rows = connection.execute(select(sites)).mappings().all()
        return TypeAdapter(list[Enrolment]).validate_python(map(dict, rows))

    def put(self, enrolment: Enrolment) -> None:
        """In place of any enrolment or invitation under that name."""
        with self.engine.begin() as connection:
            for table in (invitations, sites):
                connection.execute(delete(table).where(table.c.name == enrolment.name))
            connection.execute(insert(sites), TypeAdapter(Enrolment).dump_python(enrolment))

    def note_contact(self, name: str, time: datetime, status: Status) -> None:
        change = sites.update().where(sites.c.name == name)
        with self.engine.begin() as connection:
            connection.execute(change.values(last_contact=time, status=status.model_dump()))

    def invite(self, name: str, digest: str, expires_at: datetime) -> None:
        with self.engine.begin() as connection:
            connection.execute(delete(invitations).where(invitations.c.name == name))
            row = {"name": name, "digest": digest, "expires_at": expires_at}
            connection.execute(insert(invitations), row)

    def invited(self) -> dict[str, str]:
        """The name for each open invitation, by the digest of its code."""
        query = select(invitations.c.digest, invitations.c.name)
        with self.engine.connect() as connection:
            return dict(connection.execute(query.where(invitations.c.expires_at > now())).all())

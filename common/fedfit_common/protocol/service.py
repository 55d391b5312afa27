"""What travels besides rounds: failures, enrolment, and the frames of a dialled connection."""

import struct
from typing import Self

from pydantic import Field, field_validator

from fedfit_common.errors import (
    FedfitError,
    Refused,
    Rule,
    ServerError,
    SiteError,
    blame,
)
from fedfit_common.protocol.envelope import PROTOCOL
from fedfit_common.schema import Schema

ENROL_PATH = "/v1/enrol"
DIAL_PATH = "/v1/dial"
MAX_BODY_HEADER = "fedfit-max-body"
"""A site that dials in says here how many bytes a request may have."""

MAX_REPLY_BYTES = 2**30
TOKEN_PATTERN = r"^[!-~]{16,256}$"

FRAME = struct.Struct("!IH")
"""Heads each WebSocket message: the call's number, then EXCHANGE or STATUS on the way to a site
and an HTTP status on the way back. The rest is the body that REST would carry."""
EXCHANGE, STATUS = 1, 2

_KINDS: dict[str, type[FedfitError]] = {
    kind.code: kind
    for base in (FedfitError, ServerError, SiteError)
    for kind in base.__subclasses__()
    if "code" in vars(kind)
}


def mismatch(site: int, server: int) -> str:
    older = "site" if site < server else "server"
    return f"the site speaks protocol {site} and the server {server}: upgrade the {older}"


def oversize(limit: int) -> str:
    return f"the request exceeds the site's max_body_mb of {limit / 2**20:g}"


def is_transient(status: int) -> bool:
    """Whether asking again may help, to judge by an HTTP status alone."""
    return status >= 500 or status in (408, 429)


class Failure(Schema):
    """The body of every error response, and why a run ended without a result."""

    code: str = Field(description="The kind of error, such as study, refused or unreachable.")
    message: str
    site: str | None = Field(None, description="From a server: the site that did not answer.")
    rule: Rule | None = Field(None, description="Of a refusal.")

    @classmethod
    def of(cls, error: FedfitError) -> Self:
        """As a site sends it, without the name that it knows itself by."""
        message = error.cause if isinstance(error, SiteError) else str(error)
        return cls(code=error.code, message=message, rule=getattr(error, "rule", None))

    @classmethod
    def relayed(cls, error: FedfitError) -> Self:
        """As the server reports it, naming the site."""
        named = {"message": str(error), "site": getattr(error, "site", None)}
        return cls.of(error).model_copy(update=named)

    def error(self, sender: str | None = None) -> FedfitError:
        """The error to raise. `sender` is the site that this came from, unless a server sent it."""
        kind = _KINDS.get(self.code, ServerError)
        if not (site := sender or self.site):
            return (ServerError if issubclass(kind, SiteError) else kind)(self.message)
        cause = self.message.removeprefix(f"site {site}: ")
        if kind is Refused:
            return Refused(site, cause, self.rule)
        return kind(site, cause) if issubclass(kind, SiteError) else blame(site, kind(cause))


class Enrol(Schema):
    """A site redeems its invitation. It makes its own token, so that it can safely ask again."""

    protocol: int = PROTOCOL
    invitation: str = Field(min_length=1, max_length=256, repr=False)
    token: str = Field(
        pattern=TOKEN_PATTERN,
        repr=False,
        description="The server presents it at `url`. Without `url`, the site presents it.",
    )
    url: str | None = Field(
        None, max_length=2000, description="The site's REST address, or none if it dials out."
    )
    enrolled_as: str | None = Field(None, description="The name that it has here, if any.")

    @field_validator("protocol")
    @classmethod
    def _same(cls, protocol: int) -> int:
        if protocol != PROTOCOL:
            raise ValueError(mismatch(site=protocol, server=PROTOCOL))
        return protocol


class Enrolled(Schema):
    name: str = Field(description="The name that the operator gave the site.")

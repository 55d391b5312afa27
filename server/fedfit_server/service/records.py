"""Runs, sites and tokens, as the API and the dashboard show them."""

import shlex
from datetime import datetime
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, JsonValue

from fedfit_common.errors import (
    Forbidden,
)
from fedfit_common.protocol.service import Failure
from fedfit_common.protocol.status import Status
from fedfit_common.schema import Schema
from fedfit_server.federation.links.base import Connection
from fedfit_server.federation.rounds import Round, Wait

Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")]

Role = Literal["read-only", "analyst", "admin"]
RunState = Literal[
    "queued", "running", "waiting", "stopped", "cancelled", "failed",
    "unconverged", "converged", "finished",
]  # fmt: skip
ACTIVE: tuple[RunState, ...] = ("queued", "running", "waiting")
RESUMABLE: tuple[RunState, ...] = ("stopped", "cancelled")
INVITATION_HOURS = 7 * 24


class Token(Schema):
    """Who holds a token. The token itself is shown once, and stored only as a hash."""

    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None = None

    def may(self, role: Role) -> bool:
        """Each role may do all that the lesser ones may."""
        return get_args(Role).index(self.role) >= get_args(Role).index(role)

    def require(self, role: Role) -> Self:
        if not self.may(role):
            raise Forbidden(f"that needs the role {role}, and {self.name} is {self.role}")
        return self


class Invitation(Schema):
    name: str
    code: str = Field(repr=False, description="Shown once. It enrols one site, under `name`.")
    expires_at: datetime
    replaces: bool = Field(description="Whether using it will cut off a site of that name.")

    def command(self, server: str) -> str:
        """What the steward runs."""
        flags = [f"--name={self.name}", "--server", server, "--invitation", self.code]
        return f"fedfit site serve FILE {shlex.join(flags)}"


class SiteRecord(Schema):
    name: str
    state: Literal["online", "away", "invited", "revoked"]
    connection: Connection | None = None
    url: str | None = None
    last_contact: datetime | None = None
    latency: float | None = Field(None, description="Of the latest check, in seconds.")
    problem: str = Field("", description="Why the site is away.")
    status: Status | None = Field(
        None, description="What the site last said of itself: its version and data sets."
    )


class Run(Schema):
    id: str
    state: RunState = Field(
        description="A stopped or cancelled run can be resumed; a failed one cannot. "
        "Converged, unconverged and finished runs have a result."
    )
    analysis: str = Field("fit", description="Its kind, such as fit or describe.")
    study: dict[str, JsonValue] = Field(description="With every default filled in.")
    options: dict[str, JsonValue] = Field({}, description="The analysis's own, beside the study.")
    sites: list[str] = Field(description="Who takes part. Fixed when the run is submitted.")
    submitted_by: str
    rerun_of: str | None = None
    version: str = Field(description="Of the fedfit that began the run.")
    created_at: datetime
    ended_at: datetime | None = None
    rounds: int = 0
    extent: tuple[int, int] | None = Field(None, description="Rows and columns, once known.")
    waiting: dict[str, Wait] = Field({}, description="The sites that are waited for.")
    error: Failure | None = None

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    @property
    def resumable(self) -> bool:
        return self.state in RESUMABLE

    @property
    def has_model(self) -> bool:
        return self.state in ("converged", "unconverged")

    @property
    def has_result(self) -> bool:
        return self.has_model or self.state == "finished"

    def why_waiting(self) -> str:
        sites: dict[str, list[str]] = {}
        for site, wait in self.waiting.items():
            sites.setdefault(wait.cause, []).append(site)
        return "; ".join(f"waiting for {', '.join(who)}: {cause}" for cause, who in sites.items())


class RunPage(Schema):
    runs: list[Run] = Field(description="Newest first.")
    total: int


class Usage(Schema):
    """One site's share of a run: response times in seconds, and bytes to it and from it."""

    rounds: int = 0
    seconds: float = 0
    last_seconds: float = 0
    sent: int = 0
    received: int = 0


class Update(Schema):
    """A run as it stands, and its rounds that are new or have gained progress."""

    run: Run
    rounds: list[Round]

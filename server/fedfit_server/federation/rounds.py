"""The record of one exchange with the sites."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import Field

from fedfit_common.errors import Rule
from fedfit_common.protocol.envelope import Facts, Sums
from fedfit_common.schema import Schema

type Phase = Literal["setup", "tuning", "fit", "inference"]


class Totals(Schema):
    """All that a method learns from a round, and so all that a replay needs."""

    sums: list[Sums]
    """For each question, added over the sites."""
    facts: dict[str, Facts] = {}
    """By site."""
    cover: float = 0
    """About the variance that guards added to the sums, in squared standard errors."""
    refusal: tuple[str, str] | None = None
    """In place of sums: the site that refused, and why."""
    rule: Rule | None = None


class Wait(Schema):
    """Why a round waits for a site."""

    reason: Literal["slow", "outage", "approval"]
    cause: str
    since: datetime
    until: datetime = Field(description="When the run will stop waiting.")


@dataclass(slots=True)
class Traffic:
    """One site's response time, and the bytes sent to it and received from it."""

    seconds: float
    sent: int
    received: int


@dataclass(slots=True)
class Progress:
    """Where one estimate stood after a round."""

    objective: float | None
    """Guarded sites release only changes in the loss, so there it is counted from the start."""
    gap: float | None
    """The estimated distance of the objective from its optimum, relative."""
    step: float
    """How far the fitted values moved (root mean square)."""
    size: int
    """The rank, or the number of columns in use."""
    quantile: float | None = None


@dataclass(slots=True)
class Round:
    number: int
    """From 1."""
    phase: Phase
    questions: list[str]
    seconds: float
    sites: dict[str, Traffic]
    progress: list[Progress] = field(default_factory=list)

    @property
    def furthest(self) -> Progress | None:
        """Of several estimates, the one furthest from its optimum."""
        return max(self.progress, key=lambda progress: progress.gap or 0, default=None)

"""A mechanism serves a site, and one of its sessions serves a run."""

from collections.abc import Callable, Iterable
from typing import Protocol

from fedfit_client.data.dataset import Dataset, Limits
from fedfit_client.release import Release
from fedfit_client.runs import Run
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.masking import Member
from fedfit_common.study.definition import Study

type Note = Callable[..., None]
"""Appends an event and its fields to the audit log."""


class Session(Protocol):
    limits: Limits
    reads_weights: bool
    """Whether statistics must keep their row weights for it."""

    @property
    def approval(self) -> str | None:
        """The id under which the steward knows the run's study."""

    def member(self) -> Member | None:
        """The site's part in the run's masks, if it offers any."""

    def begin(self, study: Study, name: str, dataset: Dataset) -> Dataset:
        """Take up a study of the named data set. Returns the columns that it may use."""

    def admit(self, request: Request) -> None:
        """Raises unless the request may be worked on now."""

    def release(self, run: Run, request: Request, answers: Iterable[Release]) -> Reply:
        """What leaves of the answers, which are computed as they are drawn."""


class Mechanism(Protocol):
    key: str | None
    """The public key of the site's masks."""

    def offer(self, dataset: Dataset) -> Dataset:
        """The columns that any study may use."""

    def session(self) -> Session: ...

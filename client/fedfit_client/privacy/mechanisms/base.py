"""A mechanism serves a site, and one of its sessions serves a run."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from fedfit_client.data.dataset import Dataset, Limits
from fedfit_client.data.figures import Tabulation
from fedfit_client.runs import Run
from fedfit_client.statistics.base import Statistic
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.masking import Member
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study

type Note = Callable[..., None]
"""Appends an event and its fields to the audit log."""
type Statistics = Iterable[Statistic[Any] | Tabulation]
"""One for each question of a request, made as it is drawn."""


class Session(Protocol):
    @property
    def limits(self) -> Limits: ...

    @property
    def remarks(self) -> dict[str, Any]:
        """For the audit entry of the latest request."""

    def member(self) -> Member | None:
        """The site's part in the run's masks, if it offers any."""

    def begin(self, study: Study, name: str, dataset: Dataset) -> Dataset:
        """Take up a study of the named data set. Returns the columns that it may use."""

    def admit(self, request: Request) -> None:
        """Raises unless the request may be worked on now."""

    def release(self, run: Run, request: Request, statistics: Statistics) -> Reply: ...


class Mechanism[S: Session = Session](Protocol):
    @property
    def key(self) -> str | None:
        """The public key that names the site."""

    def offer(self, name: str, dataset: Dataset) -> Dataset:
        """The columns that any study may use."""

    def session(self) -> S: ...


class Review(Protocol):
    """A reply that may depend on what other sites find."""

    evidence: Array
    """Adds over sites. Only sites may read the total."""
    doubtful: bool
    """Whether the reply must wait for that total."""

    @property
    def outdated(self) -> bool: ...

    def conclude(self, total: Array | None) -> Reply: ...


class JointSession(Session, Protocol):
    """One that masks can wrap."""

    def review(
        self, run: Run, request: Request, statistics: Statistics, audience: list[str]
    ) -> Review:
        """For sums that nobody can read until those of the sites with these keys are added."""

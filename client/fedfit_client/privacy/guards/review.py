"""One request's way through the guards: checks, then a verdict on their evidence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fedfit_client.privacy.guards.criteria import SMALL_GROUP, Criteria
from fedfit_client.privacy.guards.patients import Patients
from fedfit_client.privacy.guards.window import Entry, Window
from fedfit_client.privacy.policy import Policy
from fedfit_client.release import Release
from fedfit_common.errors import Refused, Rule
from fedfit_common.protocol.envelope import Reply
from fedfit_common.schema import Array, Indices

SLIGHT = 2.0**-30
"""The variance that stands for cover which moves no estimate."""


@dataclass(frozen=True)
class Setting:
    """What a review needs to know of the site, the study and the request."""

    policy: Policy
    window: Window
    dataset: str
    columns: list[str]
    criteria: Criteria
    exact: bool
    patients: Callable[[Indices, Indices | None], Patients]
    """Of the rows with these ids and patient codes."""
    own: str
    """The audience of sums that can be traced to this site."""
    audience: str
    sites: int
    written: set[str] = field(default_factory=set)
    """The window's keys from earlier tries at this request, whose totals nobody could read."""


@dataclass
class Verdict:
    """What a review's parts have found so far."""

    entries: list[Entry] = field(default_factory=list)
    variance: float = 0
    """That cover has added to any sum, in squared standard errors."""
    close: bool = False
    """Whether the criteria add only a few patients, perhaps none, to earlier ones."""
    small: bool = False


class Part(Protocol):
    """The checks on one question."""

    @property
    def doubtful(self) -> bool:
        """Whether it cannot leave until the other sites' evidence is known."""

    @property
    def evidence(self) -> list[Array]:
        """Of the same shapes at every site."""

    def conclude(self, totals: list[Array] | None, verdict: Verdict) -> Release:
        """Raises Refused. There are no totals if it was not doubtful."""


class Review:
    def __init__(self, setting: Setting, parts: Sequence[Part]) -> None:
        self._setting, self._parts = setting, parts
        self._groups = setting.window.groups
        self._shares = [part.evidence for part in parts]
        self.evidence = np.concatenate([[], *(a.ravel() for share in self._shares for a in share)])
        self.doubtful = any(part.doubtful for part in parts)
        self._counted = self.covered = False

    @property
    def outdated(self) -> bool:
        """Whether a group has left that this review has not seen, and that has not seen it."""
        return self._groups != self._setting.window.groups and not self._setting.written

    def conclude(self, total: Array | None) -> Reply:
        """Records the reply, which may then leave. It may be called again with the total."""
        setting, verdict = self._setting, Verdict()
        try:
            releases = [
                part.conclude(totals, verdict)
                for part, totals in zip(self._parts, self._split(total), strict=True)
            ]
        except Refused:
            setting.criteria.probe(SMALL_GROUP)
            self._record([entry for entry in verdict.entries if entry.kind == "hidden"], 0, 0)
            raise
        if verdict.close and setting.criteria.indicators and setting.criteria.spent:
            raise Refused.by(
                Rule.PROBING,
                "these criteria choose nearly the same patients as earlier ones, and too many "
                "have. Use the earlier criteria, or ask the stewards to approve the study exactly",
            )
        if verdict.close or verdict.small:
            setting.criteria.probe(SMALL_GROUP if verdict.small else 1)
        self._record(verdict.entries, int(not self._counted), int(verdict.variance > 0))
        self._counted, self.covered = True, verdict.variance > 0
        return Reply.model_construct(
            sums=[release.sums for release in releases],
            facts={key: fact for release in releases for key, fact in release.facts.items()},
            # Its digits would tell how far the hidden patient stands out.
            cover=verdict.variance and 2.0 ** math.ceil(math.log2(verdict.variance)),
        )

    def _split(self, total: Array | None) -> list[list[Array] | None]:
        if total is None:
            return [None] * len(self._parts)
        ends = np.cumsum([a.size for share in self._shares for a in share], dtype=int)
        pieces = iter(np.split(total, ends))
        return [[next(pieces).reshape(a.shape) for a in share] for share in self._shares]

    def _record(self, entries: list[Entry], replies: int, covered: int) -> None:
        setting, keys = self._setting, {entry.key for entry in entries}
        new = [key for key in keys if setting.window.about(key) is None]
        with setting.window.db as db:
            setting.window.remove(setting.written - keys)
            setting.window.add(setting.dataset, entries)
            db.execute(
                "UPDATE datasets SET replies = replies + ?, covered = covered + ? WHERE name = ?",
                [replies, covered, setting.dataset],
            )
        setting.written.update(new)

"""The rule for a random intercept's groups.

A group enters the sums through 1/(1 + variance·size). So sums at several variances can be solved
for the totals of each class of groups that have one size, and masks do not prevent that. Each
class is therefore judged as a set of rows that leaves this site by itself. A small group must
share its class with others, and where it does not, they all borrow one size.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.privacy.guards.groups import Group
from fedfit_client.privacy.guards.patients import Partner, Patients
from fedfit_client.privacy.guards.residuals import NOTHING
from fedfit_client.privacy.guards.review import Setting, Verdict
from fedfit_client.release import Release
from fedfit_client.statistics.intercepts import Disguised
from fedfit_common.errors import Refused, Rule
from fedfit_common.schema import Array, Indices

MAX_CLASSES = 32
"""The smallest are checked against the window. Sixteen digits cannot tell more of them apart."""


class Classes:
    def __init__(self, setting: Setting, design: Design, patients: Patients, term: str) -> None:
        assert design.groups is not None
        self._setting, self._design, self._term = setting, design, term
        _, group, rows = np.unique(design.groups, return_inverse=True, return_counts=True)
        least = 1 if setting.exact else setting.policy.min_size
        borrowed = _borrow(rows, group, patients, least)
        # Nobody gets the same reply as one patient, wherever the analyst could have aimed at one.
        self._lone = borrowed is None or (not len(rows) and least > 1 and setting.criteria.rows)
        borrowed = rows.astype(np.float64) if borrowed is None else borrowed
        self._sizes: Array = borrowed[group]
        distortion = np.minimum(np.log(borrowed / rows) ** 2, 1)
        self._variance = float(distortion.sum()) / max(len(rows) * setting.sites, 1)
        sizes, counts = np.unique_counts(self._sizes)
        classes = (self._sizes == size for size in sizes[counts.argsort()[:MAX_CLASSES]])
        self._groups = [
            Group(
                setting,
                patients,
                patients.sketch(members),
                members,
                NOTHING,
                criteria=setting.criteria.rows,
                audience=setting.own,
                about="",
            )
            for members in classes
            if setting.sites > 1 or not members.all()  # or it is the study's rows over again
        ]

    def conclude(self, patients: float, verdict: Verdict) -> list[Partner]:
        """The cover that its classes need. `patients` counts those of all sites."""
        if self._lone:
            raise Refused.by(
                Rule.SIZE,
                f"{self._term} sets fewer than {self._setting.policy.min_size} patients apart, and "
                "too few other groups can hide them. Merge groups, or leave this site out",
            )
        cover = list[Partner]()
        for group in self._groups:
            group.judge(group.evidence)
            if group.exposed:
                verdict.close |= group.close
                cover += group.cover(group.members, Verdict())
            else:
                group.enter(verdict)
        verdict.variance += self._variance + sum(amount**2 for _, amount in cover) / patients
        return cover

    def disguised(
        self, cover: Sequence[Partner], changes: Mapping[str, Sequence[Partner]] = {}
    ) -> Design:
        """With the cover inside its rows' own groups, for as groups by themselves they would show.
        `changes` are to the weights of single sums."""

        def amounts(partners: Sequence[Partner]) -> Array:
            total = np.zeros(len(self._sizes))
            for rows, amount in partners:
                total[rows] += amount
            return total

        copies = np.maximum(1 + amounts(cover), 1e-6)
        by_sum = {name: amounts(partners) for name, partners in changes.items() if partners}
        return replace(self._design, blocks=_Blocks(self._design, self._sizes, copies, by_sum))


@dataclass(frozen=True)
class _Blocks:
    design: Design
    sizes: Array
    copies: Array
    changes: dict[str, Array]

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        assert self.design.groups is not None
        for rows, x, y, offsets in self.design.pieces():
            block = Disguised(x, y, None, offsets, groups=self.design.groups[rows])
            block.sizes, block.copies = self.sizes[rows], self.copies[rows]
            block.changes = {name: change[rows] for name, change in self.changes.items()}
            yield function(block)


def _borrow(rows: Indices, group: Indices, patients: Patients, least: int) -> Array | None:
    """For each group, the size that it counts as. None if the site has too few groups."""
    pairs = np.unique(np.column_stack([group, patients.codes]), axis=0)
    small = np.bincount(pairs[:, 0], minlength=len(rows)) < least

    def safe(low: int, high: float) -> bool:
        """Fewer groups' totals could be solved for from their sums and products."""
        inside = (low <= rows) & (rows <= high)
        if not small[inside].any():
            return True
        return bool(inside.sum() >= least) and patients.count(inside[group]) >= least

    def starts() -> Iterator[int]:
        start = 0
        for size in np.unique(rows).tolist():
            if safe(start, size):
                yield start
                start = size + 1

    # What is left at the top joins the classes below it.
    edges = [*starts()]
    while edges and not safe(edges[-1], np.inf):
        edges.pop()
    if len(rows) and not edges:
        return None
    merged = np.searchsorted(edges, rows, "right")
    # The mean by rows leaves large groups nearly as they are.
    return np.asarray(np.bincount(merged, rows**2)[merged] / np.bincount(merged, rows)[merged])

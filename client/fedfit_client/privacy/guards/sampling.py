"""The rules for sampling weights and for clusters, in each level of a design."""

import numpy as np

from fedfit_client.privacy.guards.check import Check
from fedfit_client.privacy.guards.patients import BUCKETS, Partner, Patients
from fedfit_client.privacy.guards.review import Setting
from fedfit_common.errors import Refused, Rule
from fedfit_common.schema import Array, Indices

CROWD = 4
"""Totals that add up to zero are not told apart by their products if there are this many."""

type Levels = list[tuple[str, np.ndarray]]
"""Each one's name and rows. The study's own rows come first."""


class Weights:
    """Weights near zero leave rows out. So Kish's effective size must reach the least size."""

    def __init__(
        self, setting: Setting, patients: Patients, weights: Array, levels: Levels
    ) -> None:
        self._names, self._least = [name for name, _ in levels], setting.policy.min_size
        roots = np.sqrt(
            [np.bincount(patients.buckets, weights * rows, BUCKETS) for _, rows in levels]
        )
        self._check = Check(roots, 1, self._least, exact=setting.exact)
        self.evidence = self._check.evidence

    def conclude(self, totals: Array, sets: list[bool]) -> list[Partner]:
        """`sets` says which levels are sets of rows at every site."""
        self._check.judge(totals)
        if (few := self._check.few & sets).any():
            raise Refused.by(
                Rule.SIZE,
                f"fewer than {self._least} patients carry nearly all the weight of "
                f"{_named(self._names[few.argmax()])}. Merge levels, or trim the weights",
            )
        return []


class Clusters:
    """Clustered errors release Σ ss' over the clusters' totals s, and each level has its line."""

    def __init__(
        self, setting: Setting, patients: Patients, groups: Indices, levels: Levels
    ) -> None:
        self._names, self._least = [name for name, _ in levels], setting.policy.min_size
        self._applies = self._least > 1 and not setting.exact
        codes, self._cluster = np.unique(groups, return_inverse=True)
        cells = np.zeros((len(levels), len(codes)))
        for cell, (_, rows) in zip(cells, levels, strict=True):
            pairs = np.unique([self._cluster[rows], patients.codes[rows].view(np.int64)], axis=1)
            cell += np.bincount(pairs[0], minlength=len(codes))
        small = (cells > 0) & (cells < self._least) & self._applies
        self._small = small[0].nonzero()[0]
        self.evidence = np.array([cells, cells > 0, small], np.float64).sum(axis=2)

    def conclude(self, totals: Array, sets: list[bool]) -> list[Partner]:
        """Small clusters that are too few to hide each other, and so are left out of the errors.

        Their totals would be what remains once the other clusters have been studied alone.
        """
        patients, clusters, small = totals.round()
        strays = small[0] if small[0] < CROWD else 0
        exposed = (small > 0) & (clusters < CROWD + strays) & (clusters < patients) & sets
        exposed[0] |= self._applies and clusters[0] < 3
        if exposed.any():
            raise Refused.by(
                Rule.SIZE,
                f"{_named(self._names[exposed.argmax()])} lies in too few clusters to hide their "
                f"totals. It needs {CROWD}, or 3 with at least {self._least} patients in each. "
                "Merge levels, add sites, or do without `cluster`",
            )
        return [Partner((self._cluster == c).nonzero()[0], -1) for c in self._small if strays]


def _named(name: str) -> str:
    return repr(name) if name else "the study"

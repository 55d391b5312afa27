"""The rule: what a sum newly tells must not be nearly all about one patient, or a few."""

import numpy as np

from fedfit_client.privacy.guards.patients import BUCKETS
from fedfit_common.schema import Array

_MARKS = (1.0 + np.arange(BUCKETS)) ** 3
_LARGEST = 1e50
"""That masks can carry."""


class Check:
    """Of some residuals, each a sketch. Its `evidence` adds over sites, for `judge`.

    A residual singles out a patient who holds more than `limit` of its squares. With `least`
    it counts patients, and also must not rest on fewer than that. If the steward approved the
    study `exact`ly, what would be singled out here is left out of the evidence.
    """

    def __init__(
        self, residuals: Array, limit: Array | float, least: int = 0, *, exact: bool = False
    ) -> None:
        self.residuals, self._limit = residuals, np.asarray(limit) + 1e-9
        self.squares = squares = residuals.clip(-(_LARGEST**0.5), _LARGEST**0.5) ** 2
        self.peak = squares.max(axis=1)
        self._exact, self._least = exact, max(least - 0.5, 0)
        self.sums = np.zeros((3, len(squares)))
        self.sums[0] = squares.sum(axis=1)
        if least:
            self.sums[1] = self._least * np.einsum("ij,ij->i", squares, squares)
            self.sums[2] = self.heavy() @ _MARKS
        self.credit = np.ones(len(squares))
        """The share of each residual that can hide another site's patient."""
        self.judge(self.sums)

    def count(self, index: int, patients: int) -> None:
        """In place of what the sketch suggests, in which a patient with many rows weighs more."""
        self.peak[index] = min(patients, 1)
        self.sums[:2, index] = patients, self._least * patients
        self.judge(self.sums)

    def heavy(self) -> np.ndarray:
        """For each residual, the buckets that hold most of it."""
        return np.asarray(self.squares > self.peak[:, None] / 4)

    @property
    def evidence(self) -> Array:
        return np.minimum(self.sums, _LARGEST * BUCKETS) * self.credit * ~(self._exact & self.alone)

    @property
    def alone(self) -> np.ndarray:
        """Which residuals would fail on this site's patients alone."""
        return np.asarray(_few(self.sums) | (self.peak > self._limit * self.sums[0]))

    def judge(self, totals: Array, strictness: Array | float = 1) -> None:
        self.mass, _, self.marks = totals
        """A residual's mark is the same whenever it is about the same patients."""
        self.few = _few(totals, strictness)
        """Every site finds the same."""
        self.mine = (
            self.peak
            > self._limit * np.maximum(self.mass + (1 - self.credit) * self.sums[0], self.sums[0])
        ) & (not self._exact)
        """Only the patient's own site knows."""

    def doubtful(self, share: Array | float, heeded: np.ndarray, known: Array) -> bool:
        """Whether any residual might fail over all sites, if their patients are like this one's.

        It has the `share` of them. Their masses are `known` to be about so large, or larger.
        """
        typical = self.sums[0] - self.peak
        expected = np.maximum(self.sums[0] + typical * (1 / np.maximum(share, 1e-12) - 1), known)
        return not self._exact and bool(((self.peak > self._limit * expected) & heeded).any())


def _few(sums: Array, strictness: Array | float = 1) -> np.ndarray:
    """(Σr²)²/Σr⁴ is the number of patients that a residual rests on, in effect."""
    return np.asarray(sums[0] ** 2 < strictness * sums[1])

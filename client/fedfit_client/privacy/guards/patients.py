"""Sketches: a row weighting added up by patient, into buckets that a secret hash assigns.

Sketches add as weightings do, so a combination that isolates a patient isolates a bucket. A
patient has the same bucket in every study and every export.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from fedfit_client.data.design import distinct
from fedfit_client.data.hashing import scramble
from fedfit_client.digests import digest
from fedfit_common.schema import Array, Indices

BUCKETS = 256
PARTNERS = 3


class Partner(NamedTuple):
    """A patient whose rows count `amount` times more, or less, in order to hide another."""

    rows: Indices
    amount: float


class Patients:
    """Of some rows. `codes` names each row's patient."""

    def __init__(self, codes: Indices, secret: str) -> None:
        self.codes = scramble(codes ^ _number(secret))
        self.buckets = (self.codes % BUCKETS).astype(np.uint8)
        self._signs = np.where(self.codes & BUCKETS, np.int8(1), np.int8(-1))
        self.room = int(np.count_nonzero(np.bincount(self.buckets)))
        """The buckets in use, and so the most sketches that can be independent."""
        self._repeated = distinct(codes) < len(codes)

    def sketch(self, weights: np.ndarray) -> Array:
        return np.bincount(self.buckets, self._signs * weights, BUCKETS).astype(np.float64)

    def sketch_columns(self, x: Array, rows: slice) -> Array:
        """One sketch for each column of x, which holds these rows."""
        parts = self._signs[rows].astype(np.float64), self.buckets[rows], np.arange(len(x) + 1)
        return np.asarray(csc_array(parts, (BUCKETS, len(x))) @ x).T

    def count(self, members: np.ndarray) -> int:
        return distinct(self.codes[members]) if self._repeated else int(members.sum())

    def shares(self) -> Array:
        """For each row, one over its patient's number of rows."""
        if not self._repeated:
            return np.ones(len(self.codes))
        _, index, counts = np.unique(self.codes, return_inverse=True, return_counts=True)
        return np.asarray(1 / counts[index], np.float64)

    def noise(self, seed: str) -> Array:
        """For each row, its patient's own number between −1 and 1."""
        return np.asarray(scramble(self.codes ^ _number(seed)) / 2**62 - 1, np.float64)

    def partners(self, seed: str, among: np.ndarray, amplitude: float) -> list[Partner]:
        """The same for the same seed, so that asking again averages nothing out."""
        places = among.nonzero()[0]
        ranks, partners = scramble(self.codes[places] ^ _number(seed)), []
        for _ in range(PARTNERS):
            if not len(places):
                break
            chosen = ranks == (rank := int(ranks.min()))
            # Unequal amounts leave no parity or pattern by which to tell cover from a patient.
            amount = amplitude * (1 if rank & 1 else -1) * (1 - (rank >> 1) % 1024 / 4096)
            partners.append(Partner(places[chosen], amount))
            places, ranks = places[~chosen], ranks[~chosen]
        return partners


def _number(text: str) -> int:
    return int(digest(text)[:15], 16)

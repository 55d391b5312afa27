"""An orthonormal basis of the weight vectors that a site has released.

A row's leverage is the sum of its squared entries in that basis. At 1, some combination of the
released sums is that row alone.
"""

import math
import tempfile
from pathlib import Path

import numpy as np

from fedfit_common.errors import Refused, Rule
from fedfit_common.schema import Array

TOLERANCE = 1e-14
"""A vector is new if more than this share of it lies outside the span. Sums are rounded to about
1e-16 of their size, so anything smaller could give a row to one or two digits at best. The
customary 1e-8 would let eight digits through."""

MAX_VECTORS = 4000
MAX_BYTES = 2**34
MEMORY_BYTES = 2**26


class Shelf:
    """Vectors of one length, only ever added to. Past 64 MB they lie in a temporary file."""

    def __init__(self, length: int, folder: Path | None) -> None:
        self.folder = folder
        self._space = np.zeros((0, length))
        self.vectors: Array = self._space

    def add(self, vector: Array) -> None:
        """A longer vector pads the others with zeros."""
        count, length = self.vectors.shape
        if count == len(self._space) or len(vector) > length:
            self._space = self._allocate((2 * count + 4, max(len(vector), length)))
            self._space[:count, :length] = self.vectors
        self._space[count, : len(vector)] = vector
        self.vectors = self._space[: count + 1]

    def _allocate(self, shape: tuple[int, int]) -> Array:
        if 8 * math.prod(shape) <= MEMORY_BYTES:
            return np.zeros(shape)
        with tempfile.TemporaryFile(dir=self.folder) as file:
            return np.asarray(np.memmap(file, np.float64, "w+", shape=shape))


class Trial:
    """The basis as it would be with some more vectors. It leaves the real one untouched."""

    def __init__(self, basis: Shelf, leverage: Array) -> None:
        self._old = basis.vectors
        self._new = Shelf(len(leverage), basis.folder)
        self.leverage = leverage.copy()
        self._coordinates: list[Array] = []

    @property
    def added(self) -> Array:
        return self._new.vectors

    @property
    def rank(self) -> int:
        return len(self._old) + len(self.added)

    @property
    def coordinates(self) -> Array:
        """Of each vector taken in, (vectors, rank)."""
        rows = [widen(row, self.rank) for row in self._coordinates]
        return np.array(rows).reshape(len(rows), self.rank)

    def take_in(self, vector: Array) -> bool:
        """Whether it was new. Gram-Schmidt, repeated while it cancels digits."""
        rank = self.rank
        coordinates = np.zeros(rank)
        scale = max(vector.max(initial=0), -vector.min(initial=0))
        rest = vector / (scale or 1)
        whole = size = math.sqrt(rest @ rest)
        while size > TOLERANCE * whole:
            found = np.append(self._old @ rest[: self._old.shape[1]], self.added @ rest)
            rest -= self.combine(found)
            coordinates += found
            before, size = size, math.sqrt(rest @ rest)
            if size > max(before / 2, TOLERANCE * whole):
                self._extend(rest / size)
                coordinates = np.append(coordinates, size)
                break
        self._coordinates.append(coordinates * scale)
        return self.rank > rank

    def combine(self, coordinates: Array) -> Array:
        """The vector, or vectors, with these coordinates."""
        count, length = self._old.shape
        vectors: Array = coordinates[..., count:] @ self.added
        vectors[..., :length] += coordinates[..., :count] @ self._old
        return vectors

    def _extend(self, direction: Array) -> None:
        if self.rank >= min(MAX_VECTORS, MAX_BYTES // direction.nbytes):
            raise Refused.by(
                Rule.EXPOSURE,
                "the site's record of what it has released is full. Its steward can reset it",
            )
        self._new.add(direction)
        self.leverage += direction * direction


def widen(vectors: np.ndarray, length: int) -> np.ndarray:
    """With zeros added to the last axis."""
    if vectors.shape[-1] == length:
        return vectors
    wide = np.zeros((*vectors.shape[:-1], length), vectors.dtype)
    wide[..., : vectors.shape[-1]] = vectors
    return wide

"""Symmetric matrices on theta, held as eigenvalues and a rotation, so that systems are cheap."""

from dataclasses import dataclass

import numpy as np

from fedfit_common.schema import Array


@dataclass(frozen=True)
class Spectrum:
    """A diagonal matrix. Subclasses add the rotation into their eigenvectors."""

    values: Array

    def rotate(self, vector: Array) -> Array:
        return vector

    def restore(self, vector: Array) -> Array:
        return vector


@dataclass(frozen=True)
class Full(Spectrum):
    vectors: Array

    @classmethod
    def of(cls, matrix: Array) -> Full:
        values, vectors = np.linalg.eigh(matrix)
        return cls(np.maximum(values, 0), vectors)

    def rotate(self, vector: Array) -> Array:
        return np.asarray(vector @ self.vectors)

    def restore(self, vector: Array) -> Array:
        return np.asarray(self.vectors @ vector)


@dataclass(frozen=True)
class Kronecker(Spectrum):
    """1 for the intercept; for the rest, the product of row and column covariances."""

    left: Array
    right: Array

    @classmethod
    def of(cls, rows: Array, columns: Array) -> Kronecker:
        left, right = Full.of(rows), Full.of(columns)
        values = np.outer(left.values, right.values) / (rows.trace() or 1)
        return cls(np.append(1, values), left.vectors, right.vectors)

    def rotate(self, vector: Array) -> Array:
        return self._sandwich(self.left.T, vector, self.right)

    def restore(self, vector: Array) -> Array:
        return self._sandwich(self.left, vector, self.right.T)

    @staticmethod
    def _sandwich(left: Array, vector: Array, right: Array) -> Array:
        return np.append(vector[0], left @ vector[1:].reshape(len(left), len(right)) @ right)

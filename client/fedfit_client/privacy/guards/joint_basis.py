"""An orthonormal basis of vectors that are spread over sites, each holding its own rows' part."""

from collections.abc import Generator
from dataclasses import dataclass, field

import numpy as np

from fedfit_client.privacy.guards.basis import TOLERANCE
from fedfit_common.errors import Refused, Rule
from fedfit_common.schema import Array

BLOCK = 64
MAX_PASSES = 20

# A Gram matrix squares the rounding error, so one pass resolves only this share of a vector.
_RESOLVED = 1e-4


@dataclass(frozen=True)
class JointBasis:
    """This site's part. It lives in memory only, since the sites can rebuild it."""

    audience: frozenset[str] = frozenset()
    name: str = ""
    keys: frozenset[str] = frozenset()
    """The replies whose vectors it spans."""
    vectors: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """In the coordinates of the site's own basis."""
    leverage: Array = field(default_factory=lambda: np.zeros(0))


def extend(basis: Array, vectors: Array) -> Generator[Array, Array, Array]:
    """The basis grown to span `vectors` too, each of length 1 or 0 over all sites.

    Yields this site's share of some inner products, and is sent their totals over the sites.
    """
    for start in range(0, len(vectors), BLOCK):
        block = yield from _orthonormalise(basis, vectors[start : start + BLOCK])
        basis = np.vstack([basis, block])
    return basis


def _orthonormalise(basis: Array, block: Array) -> Generator[Array, Array, Array]:
    """Cholesky QR, repeated: each pass magnifies what is left of a vector for the next to see."""
    count = len(basis)
    negligible = np.full(len(block), TOLERANCE)
    for _ in range(MAX_PASSES):
        gram = yield np.vstack([basis @ block.T, block @ block.T])
        lengths = np.sqrt(np.maximum(gram[count:].diagonal(), 0))
        new = lengths > negligible
        gram = gram[np.append(np.ones(count, bool), new)][:, new]
        factor = _cholesky(gram, count, negligible[new])
        pivots = factor[count:].diagonal()
        block = block[new] - factor[:count].T @ basis
        for index, pivot in enumerate(pivots):
            block[index] = (block[index] - factor[count:][:index, index] @ block[:index]) / pivot
        if (pivots > lengths[new] / 2).all():
            return block
        # A vector that was subtracted from later ones holds part of them, and so must stay.
        subtracted = np.triu(factor[count:], 1).any(axis=1)
        negligible = np.where(subtracted, TOLERANCE, negligible[new] / pivots)
    raise Refused.by(Rule.EXPOSURE, "the sites cannot work out the leverage of these questions")


def _cholesky(gram: Array, count: int, negligible: Array) -> Array:
    """The last columns of the upper factor, where the first `count` vectors are orthonormal.

    Every site must get the same bits, so this uses no BLAS or LAPACK.
    """
    factor = np.zeros(gram.shape)
    factor[:count] = gram[:count]
    for index in range(gram.shape[1]):
        at = count + index
        row = gram[at, index:] - (factor[:at, index, None] * factor[:at, index:]).sum(axis=0)
        floor = _RESOLVED * _RESOLVED * gram[at, index]
        if row[0] > max(floor, negligible[index] * negligible[index]):
            factor[at, index:] = row / np.sqrt(row[0])
        else:
            factor[at, index] = np.sqrt(floor)
    return factor

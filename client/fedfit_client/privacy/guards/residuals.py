"""What a sketch tells beyond the few known ones that come nearest to it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedfit_client.privacy.guards.patients import BUCKETS
from fedfit_common.schema import Array

NOTHING = np.zeros((0, BUCKETS))


class Residual(NamedTuple):
    values: Array
    """The sketch less its best match among combinations of the others."""
    spare: int
    """Its degrees of freedom, or 0 where the site has too few patients to tell."""
    picks: Sequence[int] = ()


def orthonormal(sketches: Array, basis: Array = NOTHING) -> Array:
    """A basis extended to span these too."""
    for sketch in sketches:
        rest = _beyond(sketch, basis)
        if (length := np.linalg.norm(rest)) > 1e-10 * np.linalg.norm(sketch):
            basis = np.vstack([basis, rest / length])
    return basis


def pursue(
    sketch: Array, basis: Array, known: Array, depths: Sequence[int], room: int, noise: float
) -> Iterator[Residual]:
    """The residual beyond `basis` and, for each depth, that many greedy picks from `known`.

    Less than the share `noise` of the sketch is rounding.
    """
    floor, picks = noise * np.linalg.norm(sketch), list[int]()
    rest = _beyond(sketch, basis)
    known = known / np.maximum(np.linalg.norm(known, axis=1, keepdims=True), 1e-300)
    known -= known @ basis.T @ basis
    # With more picks than half the patients, anything could be made to look like one of them.
    most, latest = max(room // 2, 1), None
    for depth in depths:
        while len(picks) < depth and len(basis) <= most and np.linalg.norm(rest) > floor:
            lengths = np.einsum("ij,ij->i", known, known)
            gains = (known @ rest) ** 2 / np.where(lengths > (10 * noise) ** 2, lengths, np.inf)
            if not gains.any():
                break
            picks.append(int(gains.argmax()))
            direction = _beyond(known[picks[-1]], basis)
            direction /= np.linalg.norm(direction)
            basis, latest = np.vstack([basis, direction]), None
            rest = _beyond(rest, basis)
            known -= np.outer(known @ direction, direction)
        if latest is None:
            spare = room - len(basis) if len(basis) <= most else 0
            told = spare and np.linalg.norm(rest) > floor
            latest = Residual(_restore(rest, basis) if told else 0 * rest, spare, picks.copy())
        yield latest


def _beyond(sketch: Array, basis: Array) -> Array:
    """Twice, since once leaves rounding errors the size of what was taken out."""
    rest: Array = sketch - basis @ sketch @ basis
    rest -= basis @ rest @ basis
    return rest


def _restore(rest: Array, basis: Array) -> Array:
    """Least squares spreads a spike over the other buckets. Refit without the likeliest one."""
    free = 1 - np.einsum("ij,ij->j", basis, basis)
    free[free < 0.1] = np.inf  # what is known has isolated those already
    bucket = (rest * rest / free).argmax()
    return np.asarray(rest + rest[bucket] / free[bucket] * (basis[:, bucket] @ basis))

"""Hashes of whole vectors at once."""

from collections.abc import Iterable

import numpy as np

from fedfit_common.schema import Indices

MAX_COLUMNS = 16
"""That go into a row's fingerprint."""


def scramble(keys: Indices) -> Indices:
    """The SplitMix64 finaliser."""
    z = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> 31)) >> 1).astype(np.int64)


def contents(rows: int, columns: Iterable[np.ndarray]) -> Indices:
    """A hash of each row, from columns of 64-bit numbers."""
    codes = np.zeros(rows, np.int64)
    for column in columns:
        codes = scramble(codes ^ np.ascontiguousarray(column).view(np.int64))
    return codes


def told_apart(keys: Indices) -> Indices:
    """A hash of each key and of how often it came before."""
    order, repeat = np.argsort(keys, kind="stable"), np.empty_like(keys)
    repeat[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return scramble(keys + (repeat << 32))

"""The rows that a study uses at one site, as numbers."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedfit_client.block import Block
from fedfit_client.release import Release, combine
from fedfit_common.schema import Array, Indices

# Blocks bound the temporaries of a sum, and let its second pass over x find x in the cache.
BLOCK_ROWS = 2**15
BLOCK_CELLS = 2**20


class Blocks(Protocol):
    """Where a design's blocks live: in memory, in a file or on a cluster."""

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        """The function's value on each block, always in the same order."""


class MemoryBlocks:
    def __init__(self, x: Array, y: Array, patients: Indices | None) -> None:
        rows = min(BLOCK_ROWS, max(BLOCK_CELLS // max(x.shape[1], 1), 64))
        cuts = np.arange(rows, len(y), rows)
        if patients is not None:  # a patient's rows stay in one block
            cuts = np.setdiff1d(np.searchsorted(patients, patients[cuts]), 0)
        parts = map(slice, [0, *cuts], [*cuts, len(y)])
        self.blocks = [Block(x[p], y[p], None if patients is None else patients[p]) for p in parts]

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        return map(function, self.blocks)


@dataclass(frozen=True)
class Design:
    blocks: Blocks
    shape: tuple[int, ...]
    """Of one row's covariates: (d,), or (p, q) for matrices, which blocks hold flattened."""
    ids: Indices
    """For each row, a number that names it in the data set, whichever study uses it."""
    patients: Indices | None = None
    held_out: "Design | None" = None

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def total(self, function: Callable[[Block], Release]) -> Release:
        return combine(self.blocks.map(function))

    @classmethod
    def of(
        cls,
        x: Array,
        y: Array,
        *,
        ids: Indices | None = None,
        patients: Indices | None = None,
        holdout: float = 0,
        seed: int = 0,
    ) -> "Design":
        """From x of shape (n, d) or (n, p, q). Rows are held out at random, by patient."""
        shape, names = x.shape[1:], np.arange(len(y)) if ids is None else ids
        x = x.reshape(len(y), math.prod(shape))

        def part(rows: Indices | slice, held_out: Design | None = None) -> Design:
            codes = None if patients is None else patients[rows]
            return cls(MemoryBlocks(x[rows], y[rows], codes), shape, names[rows], codes, held_out)

        if patients is None and not holdout:
            return part(slice(None))
        units, unit = np.unique(names if patients is None else patients, return_inverse=True)
        order = np.argsort(unit, kind="stable")
        held = np.random.default_rng(seed).permutation(len(units)) < round(holdout * len(units))
        held = held[unit[order]]
        return part(order[~held], part(order[held]) if holdout else None)

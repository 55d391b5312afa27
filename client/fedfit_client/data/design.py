"""The rows that a study uses at one site, as numbers."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.release import Release, combine
from fedfit_common.errors import DataError
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import Plan

# Blocks bound the temporaries of a sum, and let its second pass over x find x in the cache.
BLOCK_ROWS = 2**15
BLOCK_CELLS = 2**20


class Blocks(Protocol):
    """Where a design's blocks live: in memory, in a file or on a cluster."""

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        """The function's value on each block, always in the same order."""


class MemoryBlocks:
    def __init__(
        self,
        x: Array,
        y: Array,
        patients: Indices | None,
        offsets: Array | None = None,
        owned: bool = False,
        groups: Indices | None = None,
        weights: Array | None = None,
    ) -> None:
        if weights is not None and not ((weights > 0) & (weights < np.inf)).all():
            raise DataError("a weight is negative or infinite; leave such rows out with `where`")
        rows = min(BLOCK_ROWS, max(BLOCK_CELLS // max(x.shape[1], 1), 64))
        cuts = np.arange(rows, len(y), rows)
        if (codes := patients if groups is None else groups) is not None:  # never cut in two
            cuts = np.setdiff1d(np.searchsorted(codes, codes[cuts]), 0)
        parts = map(slice, [0, *cuts], [*cuts, len(y)], strict=True)
        self.blocks = [
            Block(
                x[p],
                y[p],
                some(patients, p),
                some(offsets, p),
                owned,
                some(groups, p),
                some(weights, p),
            )
            for p in parts
        ]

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
    held_out: Design | None = None
    groups: Indices | None = None
    """For each row, a code for its group, if the study has groups. The codes ascend."""
    weights: Array | None = None
    """Sampling weights, whose mean over all sites is 1."""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def total(self, function: Callable[[Block], Release]) -> Release:
        return combine(self.blocks.map(function))

    def strata(self, plan: Plan) -> Iterable[tuple[str, np.ndarray]]:
        """The names and rows of any that span the sites."""
        return ()

    def pieces(self) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Some rows at a time: which they are, and their x, y and offsets."""
        start = 0
        for piece in self.blocks.map(_contents):
            x, y, offsets = piece.weights.values()
            yield slice(start, start := start + len(y)), x.T, y, offsets

    def block(self, rows: Indices) -> Block:
        """A copy of these rows, which ascend."""
        parts = [
            [part[rows[(span.start <= rows) & (rows < span.stop)] - span.start] for part in piece]
            for span, *piece in self.pieces()
        ]
        x, y, offsets = map(np.concatenate, zip(*parts, strict=True))
        groups, weights = some(self.groups, rows), some(self.weights, rows)
        return Block(x, y, some(self.patients, rows), offsets, False, groups, weights)

    @classmethod
    def of(
        cls,
        x: Array,
        y: Array,
        *,
        ids: Indices | None = None,
        patients: Indices | None = None,
        groups: Indices | None = None,
        weights: Array | None = None,
        holdout: float = 0,
        seed: int = 0,
    ) -> Design:
        """From x of shape (n, d) or (n, p, q). Rows are held out at random, by patient."""
        ids = np.arange(len(y)) if ids is None else ids
        rows, kept = arrange(ids, patients, holdout, seed, groups)
        patients, groups, weights = (some(vector, rows) for vector in (patients, groups, weights))
        return cls.arranged(x[rows], y[rows], ids[rows], patients, kept, groups, weights)

    @classmethod
    def arranged(
        cls,
        x: Array,
        y: Array,
        ids: Indices,
        patients: Indices | None,
        kept: int | None,
        groups: Indices | None = None,
        weights: Array | None = None,
        offsets: Array | None = None,
        owned: bool = False,
    ) -> Design:
        """From rows in the order that `arrange` gave. Nothing is copied."""
        shape, x = x.shape[1:], x.reshape(len(y), math.prod(x.shape[1:]))

        def blocks(rows: slice) -> Blocks:
            codes, shifts, *rest = (some(v, rows) for v in (patients, offsets, groups, weights))
            return MemoryBlocks(x[rows], y[rows], codes, shifts, owned, *rest)

        return cls.over(blocks, shape, ids, patients, kept, groups, weights)

    @classmethod
    def over(
        cls,
        blocks: Callable[[slice], Blocks],
        shape: tuple[int, ...],
        ids: Indices,
        patients: Indices | None,
        kept: int | None,
        groups: Indices | None = None,
        weights: Array | None = None,
    ) -> Design:
        """The first `kept` rows, and the others as held out. None holds none out."""

        def part(rows: slice, held_out: Design | None = None) -> Design:
            codes, *rest = (some(vector, rows) for vector in (patients, groups, weights))
            return cls(blocks(rows), shape, ids[rows], codes, held_out, *rest)

        return part(slice(kept), None if kept is None else part(slice(kept, None)))


def _contents(block: Block) -> Release:
    x = block.x + block.origin if block.origin.any() else block.x
    offsets = np.zeros(len(x)) if block.offsets is None else block.offsets
    return Release(weights={"x": x.T, "y": block.y, "offsets": offsets})


def some(vector: np.ndarray | None, rows: Indices | slice) -> np.ndarray | None:
    return None if vector is None else vector[rows]


def distinct(codes: Indices) -> int:
    """How many there are. Plain `np.unique` hashes, which is far slower for millions of them."""
    return len(np.unique_counts(codes).counts)


def arrange(
    ids: Indices, patients: Indices | None, holdout: float, seed: int, groups: Indices | None = None
) -> tuple[Indices | slice, int | None]:
    """An order by group and then patient, with held-out rows last, and where those start."""
    if patients is None and groups is None and not holdout:
        return slice(None), None
    units, unit = np.unique(ids if patients is None else patients, return_inverse=True)
    order = np.lexsort([unit] if groups is None else [unit, groups])
    held = np.random.default_rng(seed).permutation(len(units)) < round(holdout * len(units))
    held = held[unit[order]]
    return np.concatenate([order[~held], order[held]]), int((~held).sum()) if holdout else None

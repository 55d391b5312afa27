"""A design whose blocks are built and kept by a cluster's workers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.chunk import Part, Selection
from fedfit_client.data.cluster import Cluster
from fedfit_client.data.coder import Coder
from fedfit_client.data.design import Blocks, Design, MemoryBlocks
from fedfit_client.data.layouts.base import Members
from fedfit_client.release import Release, combine
from fedfit_common.errors import DataError


def design_on(
    cluster: Cluster, parts: Sequence[Part], selection: Selection, coder: Coder, members: Members
) -> Design:
    """The workers keep each part's blocks, and rebuild those that a lost worker held."""
    ids, patients, kept, groups, _ = members
    part = np.searchsorted([part.first for part in parts], ids, "right") - 1
    for name, codes in ("patient", patients), ("group", groups):
        if codes is not None and ((np.diff(codes) == 0) & (np.diff(part) != 0)).any():
            raise DataError(f"on a cluster, all rows of a {name} must be in one Parquet row group")
    held = np.arange(len(ids)) >= (len(ids) if kept is None else kept)
    order = np.lexsort((part, held))
    part, members = part[order], members.take(order)

    def blocks(rows: slice) -> Blocks:
        index = np.arange(len(ids))[rows]
        futures = []
        for some in np.split(index, np.flatnonzero(np.diff(part[index])) + 1):
            source = [parts[part[row]] for row in some[:1]]
            task = partial(_build, source, selection, coder, members.take(some))
            futures.append(cluster.submit(task))
        return ClusterBlocks(cluster, futures)

    return Design.over(blocks, (coder.width,), *members)


class ClusterBlocks:
    def __init__(self, cluster: Cluster, futures: list[Any]) -> None:
        self.cluster, self.futures = cluster, futures

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        return self.cluster.map(partial(_total, function), self.futures)


class _SizedBlocks(MemoryBlocks):
    def __sizeof__(self) -> int:
        """Lets a worker that runs short of memory move blocks to its disk."""
        return sum(block.x.nbytes + block.y.nbytes for block in self.blocks)


def _build(parts: list[Part], selection: Selection, coder: Coder, members: Members) -> MemoryBlocks:
    ids, patients, _, groups, weights = members
    x, y = np.empty((len(ids), coder.width)), np.empty(len(ids))
    offsets = np.empty(len(ids)) if coder.has_offsets else None
    coder.write((chunk for part in parts for chunk in selection.chunks(part)), ids, x, y, offsets)
    return _SizedBlocks(x, y, patients, offsets, True, groups, weights)


def _total(function: Callable[[Block], Release], blocks: MemoryBlocks) -> Release:
    return combine(blocks.map(function))

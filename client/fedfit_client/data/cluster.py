"""Runs a site's scans and sums on a Dask cluster of its own, one task for each Parquet part."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.chunk import Part, Selection
from fedfit_client.data.design import Blocks, Design, MemoryBlocks
from fedfit_client.data.rows import Coder
from fedfit_client.release import Release, combine
from fedfit_common.errors import DataError
from fedfit_common.schema import Indices

PATIENCE = 600
"""Seconds to wait for one task, as when the cluster has lost all its workers."""


@contextmanager
def _reporting_failure() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except (OSError, CancelledError, ClosedClientError, KilledWorker) as error:
        raise DataError(
            "its Dask cluster did not finish the work; the steward must check the cluster, "
            "and restart the site if the scheduler was restarted",
            repr(error),
        ) from None


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client

            self.client: Any = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
        except ModuleNotFoundError:
            raise DataError("a scheduler needs, in fedfit's clone: pip install '.[dask]'") from None
        except (OSError, ValueError) as error:
            raise DataError("its Dask scheduler cannot be reached", str(error)) from None
        weakref.finalize(self, self.client.close)

    def map[T](self, work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """In order, so that sums do not depend on which worker is quicker."""
        with _reporting_failure():
            futures = deque(self.client.map(work, items, pure=False))
            while futures:
                yield futures.popleft().result(timeout=PATIENCE)

    def design(
        self,
        parts: Sequence[Part],
        selection: Selection,
        coder: Coder,
        ids: Indices,
        patients: Indices | None,
        kept: int | None,
    ) -> Design:
        """The workers keep each part's blocks, and rebuild those that a lost worker held."""
        part = np.searchsorted([part.first for part in parts], ids, "right") - 1
        if patients is not None and ((np.diff(patients) == 0) & (np.diff(part) != 0)).any():
            raise DataError("on a cluster, all rows of a patient must be in one Parquet row group")
        held = np.arange(len(ids)) >= (len(ids) if kept is None else kept)
        order = np.lexsort((part, held))
        part, ids, patients = part[order], ids[order], None if patients is None else patients[order]

        def blocks(rows: slice) -> Blocks:
            index = np.arange(len(ids))[rows]
            futures = []
            for some in np.split(index, np.flatnonzero(np.diff(part[index])) + 1):
                source = [parts[part[row]] for row in some[:1]]
                codes = None if patients is None else patients[some]
                task = partial(_build, source, selection, coder, ids[some], codes)
                futures.append(self.client.submit(task, pure=False))
            return ClusterBlocks(self, futures)

        with _reporting_failure():
            return Design.over(blocks, (coder.width,), ids, patients, kept)


class ClusterBlocks:
    def __init__(self, cluster: Cluster, futures: list[Any]) -> None:
        self.cluster, self.futures = cluster, futures

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        return self.cluster.map(partial(_total, function), self.futures)


class _SizedBlocks(MemoryBlocks):
    def __sizeof__(self) -> int:
        """Lets a worker that runs short of memory move blocks to its disk."""
        return sum(block.x.nbytes + block.y.nbytes for block in self.blocks)


def _build(
    parts: list[Part], selection: Selection, coder: Coder, ids: Indices, patients: Indices | None
) -> MemoryBlocks:
    x, y = np.empty((len(ids), coder.width)), np.empty(len(ids))
    offsets = np.empty(len(ids)) if coder.has_offsets else None
    coder.write((chunk for part in parts for chunk in selection.chunks(part)), ids, x, y, offsets)
    return _SizedBlocks(x, y, patients, offsets, owned=True)


def _total(function: Callable[[Block], Release], blocks: MemoryBlocks) -> Release:
    return combine(blocks.map(function))

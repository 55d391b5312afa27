"""Keeps what exceeds memory in temporary files, which have no name and end with the process."""

import hashlib
import math
import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfit_client.data import arrow, cells
from fedfit_client.data.chunk import Batch, Part
from fedfit_common.schema import Array

SPOOL_MEMORY = 2**24
_PIECE = 2**22


def allocate(shape: tuple[int, ...], memory: int) -> Array:
    """An array that the system pages from a file, block by block, if it exceeds `memory`."""
    size = 8 * math.prod(shape)
    if size <= memory:
        return np.empty(shape)
    with tempfile.TemporaryFile() as file:
        for _ in range(0, size, _PIECE):  # a full disk is then an error here, not a crash later
            file.write(bytes(_PIECE))
        file.flush()
        return np.asarray(np.memmap(file, np.float64, "r+", shape=shape))


class Spool:
    """Batches in a file. Only the one being read is mapped into memory."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, batch: pa.RecordBatch) -> tuple[int, int]:
        start = self.file.seek(-self.file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
        with pa.ipc.new_stream(self.file, batch.schema) as writer:
            writer.write_batch(batch)
        self.file.flush()
        return start, self.file.tell() - start

    def read(self, start: int, length: int) -> pa.RecordBatch:
        mapped = mmap.mmap(self.file.fileno(), length, offset=start, access=mmap.ACCESS_READ)
        return pa.ipc.open_stream(pa.py_buffer(mapped)).read_next_batch()


@dataclass(frozen=True)
class Stored:
    first: int
    place: pa.RecordBatch | tuple[Spool, int, int]

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        batch = self.place[0].read(*self.place[1:]) if isinstance(self.place, tuple) else self.place
        yield self.first + np.arange(len(batch)), {key: batch.column(int(key)) for key in keys}


def store(batches: Iterable[pa.RecordBatch], memory: int = SPOOL_MEMORY) -> tuple[list[Part], str]:
    """A snapshot, whose column keys are positions, and a digest of its cells."""
    parts: list[Part] = []
    spool, rows, size, digest = None, 0, 0, hashlib.sha256()
    for batch in filter(len, batches):
        for column in batch.columns:
            digest.update(_contents(column))
        size += batch.get_total_buffer_size()
        if size <= memory:
            parts.append(Stored(rows, batch))
        else:
            spool = spool or Spool()
            parts.append(Stored(rows, (spool, *spool.write(batch))))
        rows += len(batch)
    return parts, digest.hexdigest()


def _contents(column: pa.Array) -> bytes:
    """Arrow's own buffers may hold stray bytes where cells are null."""
    if (spelling := cells.spelling(column)) is not None:
        offsets, spelt = arrow.characters(spelling)
        return (
            cells.numbers(column, ".").tobytes() + np.diff(offsets).astype("u1").tobytes() + spelt
        )
    if not cells.is_text(column):
        return cells.numbers(column, ".").tobytes()
    empty, separator = arrow.texts(["", "\0"])
    ends = arrow.array(np.array([0, len(column)], np.int32))
    as_one_list = pa.ListArray.from_arrays(ends, column.fill_null(empty))
    return bytes(pc.binary_join(as_one_list, separator)[0].as_buffer())

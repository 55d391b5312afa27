"""One table as several sites. A column is read once, however many sites share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fedfit_client.data import arrow, cells
from fedfit_client.data.chunk import Batch
from fedfit_client.data.storage import SPOOL_MEMORY, Spool
from fedfit_client.data.table import Table
from fedfit_common.labels import ordered, plain
from fedfit_common.schema import Indices

MAX_SITES = 2000

_CELLS = 2**22
_ROWS = 2**16


def split(table: Table, column: str) -> dict[str, Table]:
    """A table for each of the column's values. Rows keep their numbers."""
    sites: dict[str, int] = {}
    pieces = []
    for chunk in table.chunks(table.select([column])):
        labels = chunk.labels(column)
        if (labels.codes < 0).any():
            raise table.error(
                f"column {column!r} is empty in some rows, which then belong to no site",
                f"The first is data row {chunk.ids[labels.codes.argmin()] + 1}.",
            )
        pieces.append(labels.spread([sites.setdefault(n, len(sites)) for n in labels.names], 0))
        if len(sites) > MAX_SITES:
            raise table.error(f"column {column!r} names more than {MAX_SITES:,} sites")
    codes = np.concatenate(pieces, dtype=np.int16, casting="same_kind")
    grouped = _Grouped(table, np.argsort(codes, kind="stable"))
    edges = [0, *np.bincount(codes).cumsum().tolist()]

    def site(start: int, stop: int) -> Table:
        parts = [_Rows(grouped, at, min(at + _ROWS, stop)) for at in range(start, stop, _ROWS)]
        return replace(table, parts=parts, cluster=None, split_by=table.key(column))

    names = plain(sites)
    return {names[own]: site(*edges[sites[own] : sites[own] + 2]) for own in ordered(sites)}


class _Grouped:
    """The columns asked for so far, with each site's rows together. Large ones go to a file."""

    def __init__(self, table: Table, ids: Indices) -> None:
        self.table, self.ids = table, ids
        self._columns: dict[str, pa.Array] = {}

    def columns(self, keys: Sequence[str]) -> dict[str, pa.Array]:
        new = [key for key in keys if key not in self._columns]
        step = max(_CELLS // len(self.ids), 1)
        for some in (new[start : start + step] for start in range(0, len(new), step)):
            found = [read for part in self.table.parts for _, read in part.read(some)]
            columns = [self._arrange(key, [read.pop(key) for read in found]) for key in some]
            batch = pa.RecordBatch.from_arrays(columns, names=some)
            if batch.nbytes > SPOOL_MEMORY:
                spool = Spool()
                batch = spool.read(*spool.write(batch))
            self._columns.update(zip(some, batch.columns, strict=True))
        return self._columns

    def _arrange(self, key: str, pieces: list[pa.Array]) -> pa.Array:
        mark = self.table.types.of([key])[key].decimal if any(map(cells.is_text, pieces)) else "."
        return cells.concatenate(pieces, mark).take(arrow.array(self.ids))


@dataclass(frozen=True)
class _Rows:
    grouped: _Grouped
    start: int
    stop: int

    @property
    def first(self) -> int:
        return int(self.grouped.ids[self.start])

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        rows, columns = slice(self.start, self.stop), self.grouped.columns(keys)
        yield self.grouped.ids[rows], {key: columns[key][rows] for key in keys}

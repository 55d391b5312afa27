"""What every reader returns, and the one step from there to a table."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from fedfit_client.data import cells, totals
from fedfit_client.data.chunk import Batch, Part
from fedfit_client.data.cluster import Cluster
from fedfit_client.data.kinds import Types
from fedfit_client.data.mending import mend
from fedfit_client.data.source import Source
from fedfit_client.data.storage import SPOOL_MEMORY, store
from fedfit_client.data.table import Table, scan_columns
from fedfit_common.errors import DataError
from fedfit_common.labels import clean, label

BATCH_ROWS = 2**14
MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class Export:
    """Names and cells as their source spells or types them. Columns go by position."""

    names: Sequence[str]
    batches: Iterable[pa.RecordBatch] = ()
    """Read once, and kept."""
    parts: Sequence[Part] = ()
    """In place of batches: read whenever a study needs them."""
    digest: str = ""
    """Of the parts' contents."""
    factors: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For the name of each column that is declared a factor, any order of its levels."""
    point_is_usual: bool = True
    may_have_totals: bool = False
    in_memory: bool = False
    """Whether the cells are in memory already, so that a temporary file would save none."""


def to_table(name: str, export: Export, source: Source) -> Table:
    names = {str(position): clean(name) for position, name in enumerate(export.names)}
    parts: Sequence[Part] = [_Tidied(part, source) for part in export.parts]
    digest = export.digest
    if not parts:
        if len(names) > MAX_COLUMNS:
            raise DataError(f"it has more than {MAX_COLUMNS:,} columns")
        tidy = ([_tidy(column, source) for column in batch.columns] for batch in export.batches)
        batches = (pa.RecordBatch.from_arrays(columns, names=list(names)) for columns in tidy)
        parts, digest = store(batches, sys.maxsize if export.in_memory else SPOOL_MEMORY)
    cluster = None if source.scheduler is None else Cluster(source.scheduler)
    if not parts:
        raise DataError("there are no data rows")
    keys, names = list(names), {key: name for key, name in names.items() if name}
    types = Types(keys, partial(scan_columns, parts, cluster), source, export.point_is_usual)
    declared = {clean(column): [*map(label, own)] for column, own in export.factors.items()}
    factors = {key: declared[name] for key, name in names.items() if name in declared}
    table = Table(name, "", parts, names, types, source.memory, cluster, factors)
    if export.may_have_totals and totals.must_drop(table, keys, source):
        table, digest = table.over(totals.without_last_row(parts, keys)), f"{digest} less totals"
    identity = repr((digest, names, source.decimal, source.missing)) + source.mends
    return replace(mend(table, source), version=hashlib.sha256(identity.encode()).hexdigest()[:16])


def _tidy(column: pa.Array, source: Source) -> pa.Array:
    try:
        return cells.tidy(column, source.missing)
    except pa.ArrowException as error:
        raise DataError(f"a column of type {column.type} cannot be read", str(error)) from None


@dataclass(frozen=True)
class _Tidied:
    part: Part
    source: Source

    @property
    def first(self) -> int:
        return self.part.first

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        for ids, columns in self.part.read(keys):
            yield ids, {key: _tidy(column, self.source) for key, column in columns.items()}

"""A Parquet file, or a folder of them. Each row group is a part, read when it is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from fedfit_client.data import cells
from fedfit_client.data.chunk import Batch, Part
from fedfit_client.data.source import Source, file_stamp
from fedfit_client.data.table import Table
from fedfit_common.errors import DataError

_BATCH_CELLS = 2**19


@dataclass(frozen=True)
class _File:
    path: str
    stamp: tuple[int, int] | None
    constants: tuple[tuple[str, object], ...]
    """Columns that the folders' names give, as in year=2024/."""

    def check(self) -> None:
        if file_stamp(self.path) != self.stamp:
            raise DataError(
                "its Parquet files changed or went missing during the run; start a new run",
                self.path,
            )


@lru_cache(maxsize=4)
def _footer(file: _File) -> pq.FileMetaData:
    return pq.read_metadata(file.path)


@dataclass(frozen=True)
class RowGroup:
    file: _File
    index: int
    first: int
    missing: tuple[str, ...]

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        first, constants = self.first, dict(self.file.constants)
        for batch in self._batches(keys):
            self.file.check()
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for key in set(keys) - columns.keys():
                columns[key] = pa.repeat(constants.get(key), len(batch))
            tidy = {key: cells.tidy(columns[key], self.missing) for key in keys}
            yield np.arange(first, first + len(batch)), tidy
            first += len(batch)

    def _batches(self, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
        self.file.check()
        try:
            with pq.ParquetFile(
                self.file.path, metadata=_footer(self.file), buffer_size=2**14, pre_buffer=False
            ) as file:
                rows = max(_BATCH_CELLS // max(len(keys), 1), 1024)
                yield from file.iter_batches(rows, [self.index], keys, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            self.file.check()
            raise DataError("a Parquet file is damaged or cannot be read", str(error)) from None


def read(name: str, source: Source) -> Table:
    assert source.path is not None
    parts: list[Part] = []
    files, rows = [], 0
    try:
        dataset = ds.dataset(source.path.resolve(), format="parquet", partitioning="hive")
        names = cells.usable_columns(dataset.schema)
        for fragment in sorted(dataset.get_fragments(), key=lambda fragment: fragment.path):
            constants = tuple(ds.get_partition_keys(fragment.partition_expression).items())
            files.append(_File(fragment.path, file_stamp(fragment.path), constants))
            footer = _footer(files[-1])
            own = cells.usable_columns(footer.schema.to_arrow_schema()) | dict(constants)
            if odd := own.keys() ^ names.keys():
                raise DataError(f"only some of its files have the column {min(odd)!r}")
            for index in range(footer.num_row_groups):
                if count := footer.row_group(index).num_rows:
                    parts.append(RowGroup(files[-1], index, rows, source.missing))
                    rows += count
    except pa.ArrowException as error:
        raise DataError("it cannot be read as Parquet", str(error)) from None
    cluster = None
    if source.scheduler is not None:
        from fedfit_client.data.cluster import Cluster

        cluster = Cluster(source.scheduler)
    stamps = repr([file.stamp for file in files])
    categorical = cells.categorical(dataset.schema)
    return Table.of(name, parts, names, source, stamps, cluster=cluster, categorical=categorical)

"""A Parquet file, or a folder of them. Each row group is a part, read when it is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from fedfit_client.tables import cells
from fedfit_client.tables.chunk import Batch, Part
from fedfit_client.tables.source import Source, file_stamp
from fedfit_client.tables.table import Table
from fedfit_common.errors import DataError

_FORMAT = ds.ParquetFileFormat(pre_buffer=False, use_buffered_stream=True, buffer_size=2**16)


@dataclass(frozen=True)
class RowGroup:
    fragment: ds.ParquetFileFragment
    schema: pa.Schema
    first: int
    stamp: tuple[int, int] | None
    missing: tuple[str, ...]

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        first = self.first
        try:
            self._check()
            for batch in self.fragment.to_batches(
                self.schema,
                list(keys),
                batch_size=max(2**19 // len(keys), 1024),
                batch_readahead=0,
                use_threads=False,
            ):
                self._check()
                columns = zip(keys, batch.columns, strict=True)
                tidy = {key: cells.tidy(column, self.missing) for key, column in columns}
                yield np.arange(first, first + len(batch)), tidy
                first += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise DataError("a Parquet file is damaged or cannot be read", str(error)) from None

    def _check(self) -> None:
        if file_stamp(self.fragment.path) != self.stamp:
            raise DataError(
                "its Parquet files changed or went missing during the run; start a new run",
                self.fragment.path,
            )


def read(name: str, source: Source) -> Table:
    assert source.path is not None
    parts: list[Part] = []
    try:
        dataset = ds.dataset(source.path.resolve(), format=_FORMAT, partitioning="hive")
        files = sorted(dataset.get_fragments(), key=lambda file: file.path)
        schemas = [dataset.schema, *(file.physical_schema for file in files)]
        schema, rows = pa.unify_schemas(schemas, promote_options="permissive"), 0
        for file in files:
            stamp = file_stamp(file.path)
            for group in file.split_by_row_group():
                if count := group.row_groups[0].num_rows:
                    parts.append(RowGroup(group, schema, rows, stamp, source.missing))
                    rows += count
    except pa.ArrowException as error:
        raise DataError(f"it cannot be read as Parquet: {error}") from None
    cluster = None
    if source.scheduler is not None:
        from fedfit_client.tables.cluster import Cluster

        cluster = Cluster(source.scheduler)
    names, stamps = cells.usable_columns(schema), repr([file_stamp(file.path) for file in files])
    return Table.of(name, parts, names, source, stamps, cluster=cluster)

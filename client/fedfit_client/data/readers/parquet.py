"""A Parquet file, or a folder of them. Each row group is a part, read when it is needed."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedfit_client.data import arrow
from fedfit_client.data.chunk import Batch
from fedfit_client.data.export import Export
from fedfit_client.data.readers import frame
from fedfit_client.data.source import Source, file_stamp
from fedfit_common.errors import DataError
from fedfit_common.paths import exists

_BATCH_CELLS = 2**19
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


@dataclass(frozen=True)
class _File:
    path: Path
    stamp: object
    digest: str
    constants: tuple[tuple[str, str], ...]
    """Columns that the folders' names give, as in year=2024/."""

    def check(self) -> None:
        """A file that was only touched, or a worker's copy, is still the same."""
        stamp = file_stamp(self.path)
        if stamp != self.stamp and (not stamp or _digest_at(self.path, stamp) != self.digest):
            cause = "its Parquet files changed or went missing during the run; start a new run"
            raise DataError(cause, str(self.path))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=2**14)
def _digest_at(path: Path, stamp: object) -> str:
    return _digest(path)


@lru_cache(maxsize=4)
def _footer(file: _File) -> pq.FileMetaData:
    return pq.read_metadata(file.path)


@dataclass(frozen=True)
class RowGroup:
    file: _File
    index: int
    first: int
    names: Sequence[str]

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        first, names = self.first, {key: self.names[int(key)] for key in keys}
        for batch in self.batches([*names.values()], max(_BATCH_CELLS // max(len(keys), 1), 1024)):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name, value in self.file.constants:
                if name in names.values() and name not in columns:  # Polars writes it in both
                    columns[name] = pa.repeat(arrow.texts([value])[0], len(batch))
            yield np.arange(first, first + len(batch)), {k: columns[n] for k, n in names.items()}
            first += len(batch)

    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        try:
            with pq.ParquetFile(
                self.file.path, metadata=_footer(self.file), buffer_size=2**14, pre_buffer=False
            ) as file:
                for batch in file.iter_batches(rows, [self.index], names, use_threads=False):
                    self.file.check()
                    yield batch
        except (pa.ArrowException, OSError) as error:
            self.file.check()
            raise DataError("a Parquet file is damaged or cannot be read", str(error)) from None


def read(source: Source) -> Export:
    assert source.path is not None
    files = _files(source.path.resolve())
    parts, names, rows = list[RowGroup](), list[str](), 0
    for file in files:
        try:
            footer = _footer(file)
        except pa.ArrowException as error:
            raise DataError("it cannot be read as Parquet", f"{file.path}: {error}") from None
        schema = footer.schema.to_arrow_schema()
        own = dict.fromkeys([*frame.usable_columns(schema), *dict(file.constants)])
        names = names or list(own)
        if odd := own.keys() ^ names:
            raise DataError(f"only some of its files have the column {min(odd)!r}")
        for index in range(footer.num_row_groups):
            if count := footer.row_group(index).num_rows:
                parts.append(RowGroup(file, index, rows, names))
                rows += count
    if not parts:
        raise DataError("there are no data rows")
    coded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    factors = frame.factors(next(parts[0].batches(coded, 1)))
    digest = repr([(file.digest, file.constants) for file in files])
    return Export(names, parts=parts, digest=digest, factors=factors)


def _within(folder: Path) -> Iterator[Path]:
    """Not by `rglob`, which would leave out the rows of a folder that it may not read."""
    for path in filter(exists, folder.iterdir()):
        yield path
        if path.is_dir() and not path.name.startswith((".", "_")):
            yield from _within(path)


def _files(root: Path) -> list[_File]:
    """Names that start with a dot or an underscore are the writer's own notes."""
    paths = sorted(_within(root), key=str) if root.is_dir() else [root]
    above = [p / log for p in root.parents for log in _LOGS if root.is_dir() and (p / log).exists()]
    if kinds := [_LOGS[path.name] for path in [*above, *paths] if path.name in _LOGS]:
        raise DataError(f"it is a {kinds[0]} table, which keeps old rows too; export it as Parquet")

    def describe(path: Path) -> _File | None:
        steps = path.relative_to(root).parts
        if not path.is_file() or any(step.startswith((".", "_")) for step in steps):
            return None
        folders = (step.replace("__HIVE_DEFAULT_PARTITION__", "") for step in steps[:-1])
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        constants = tuple((unquote(name), unquote(value)) for name, value in pairs)
        return _File(path, file_stamp(path), _digest(path), constants)

    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(describe, paths)))

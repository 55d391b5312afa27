"""From a path or a data frame to a data set. Table libraries load only when one is read."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from fedfit_client.data.dataset import Dataset
from fedfit_client.data.readers import npz
from fedfit_client.data.source import Source, file_stamp
from fedfit_common.errors import DataError
from fedfit_common.labels import listing

_SUFFIXES = {
    "text": (".csv", ".tsv", ".tab", ".txt", ".gz"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "parquet": (".parquet", ".pq"),
    "sql": (".sqlite", ".sqlite3", ".db"),
}
_SETTINGS = {
    "text": {"encoding", "delimiter", "header", "totals_row"},
    "workbook": {"sheet", "header", "totals_row"},
    "parquet": {"scheduler"},
    "sql": {"url", "table", "query"},
}


def load(path: Path | str, **settings: Any) -> Dataset:
    """A data file, a folder of Parquet parts, or a TOML source file. See Source for settings."""
    path = Path(path).absolute()
    with _naming(path):
        source = Source.at(path, settings)
        if source.path is not None and not source.path.exists():
            raise DataError("there is no such file", f"Looked for {source.path.absolute()}.")
        if source.path is not None and source.path.suffix.lower() == ".npz":
            return npz.read(source.path)
        from fedfit_client.data.export import to_table
        from fedfit_client.data.tabular import TableDataset

        reader = _reader(source)
        if idle := source.model_fields_set & set().union(*_SETTINGS.values()) - _SETTINGS[reader]:
            raise DataError(
                f"this kind of source has no use for the setting {listing(sorted(idle))}"
            )
        module = import_module(f"fedfit_client.data.readers.{reader}")
        return TableDataset(to_table(path.name, module.read(source), source))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path.name}: it cannot be read", str(error)) from None
    except DataError as error:
        raise DataError(f"{path.name}: {error}", error.private) from None


def from_frame(frame: object) -> Dataset:
    """A pandas, Polars or Arrow table, or a dict of columns."""
    from fedfit_client.data.export import to_table
    from fedfit_client.data.readers.frame import read
    from fedfit_client.data.tabular import TableDataset

    return TableDataset(to_table("the data frame", read(frame), Source()))


def name_of(path: Path | str) -> str:
    return Path(Path(path).absolute().name.removesuffix(".gz")).stem


def stamp(path: Path | str) -> Hashable:
    """Cheap, and different whenever `load` might give other data."""
    with _naming(Path(path)):
        source = Source.at(Path(path), {})
    if source.path is None:
        return file_stamp(path), int(time.monotonic() // source.refresh)
    # SQLite keeps recent changes in a log beside its file.
    files = [path, source.path, f"{source.path}-wal", *sorted(source.path.rglob("*"))]
    return tuple(map(file_stamp, files))


def _reader(source: Source) -> str:
    if source.path is None:
        return "sql"
    if source.path.is_dir():
        return "parquet"
    for reader, suffixes in _SUFFIXES.items():
        if source.path.suffix.lower() in suffixes:
            return reader
    known = ", ".join(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)
    raise DataError(f"its name must end in one of {known}, .npz or .toml")

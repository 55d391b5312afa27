"""From a path or a data frame to a data set. Table libraries load only when one is read."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedfit_client.data.dataset import Dataset
from fedfit_client.data.readers import npz
from fedfit_client.data.source import MENDS, Source, file_stamp
from fedfit_common.errors import DataError
from fedfit_common.labels import listing
from fedfit_common.paths import exists

if TYPE_CHECKING:
    from fedfit_client.data.tabular import TableDataset

_LAYOUT = {"header", "names", "totals_row"}
# For each reader, the endings of its files and the settings that not every reader takes.
_READERS = {
    "text": (".csv .tsv .tab .txt .data .dat .gz", {"encoding", "delimiter", *_LAYOUT}),
    "workbook": (".xlsx .xlsm .xlsb .xls .ods", {"sheet", *_LAYOUT}),
    "parquet": (".parquet .pq", {"scheduler"}),
    "readstat": (".dta .sav .zsav .sas7bdat .xpt", {"encoding"}),
    "sql": (".sqlite .sqlite3 .db", {"table", "query"}),
    "npz": (".npz", set()),
}


def load(path: Path | str, **settings: Any) -> Dataset:
    """A data file, a folder of Parquet parts, or a TOML source file. See Source for settings."""
    path = Path(path).absolute()
    with _naming(path):
        source = Source.at(path, settings)
        reader = _reader(source)
        special = {setting for _, taken in _READERS.values() for setting in taken}
        taken = _READERS[reader][1] | ({"encoding"} if source.url else set())
        if idle := sorted(source.model_fields_set & special - taken):
            raise DataError(f"this kind of source has no use for the setting {listing(idle)}")
        if reader != "npz":
            return _table(path.name, reader, source, source)
        arrays, vectors = npz.read(source)
        if not vectors:
            return arrays
        columns = _table(path.name, "frame", vectors, source)
        return replace(arrays, columns=columns, version=arrays.version[:8] + columns.version[:8])


def from_frame(frame: object, **settings: Any) -> Dataset:
    """A pandas, Polars or Arrow table, or a dict of columns."""
    if idle := settings.keys() - {"missing", "decimal", "memory", *MENDS}:
        raise DataError(f"a data frame has no use for the setting {listing(sorted(idle))}")
    return _table("the data frame", "frame", frame, Source.of(settings))


def name_of(path: Path | str) -> str:
    path = Path(path).absolute()
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def stamp(path: Path | str) -> Hashable:
    """Cheap, and different whenever `load` might give other data."""
    with _naming(Path(path)):
        source = Source.at(Path(path), {})
    if source.path is None:
        return file_stamp(path), int(time.monotonic() // source.refresh)
    # SQLite keeps recent changes in a log beside its file, and SAS its labels in a catalogue.
    beside = [Path(f"{source.path}-wal"), *sorted(source.path.parent.glob("*.sas7bcat"))]
    files = [Path(path), source.path, *beside, *sorted(source.path.rglob("*"))]
    return tuple(map(file_stamp, files))


def _reader(source: Source) -> str:
    if source.path is None:
        return "sql"
    if not exists(source.path):
        raise DataError("there is no such file", f"Looked for {source.path.absolute()}.")
    if source.path.is_dir():
        return "parquet"
    known = {end: reader for reader, (ends, _) in _READERS.items() for end in ends.split()}
    if source.path.suffix.lower() not in known:
        raise DataError(f"its name must end in one of {', '.join(known)} or .toml")
    return known[source.path.suffix.lower()]


def _table(name: str, reader: str, origin: object, source: Source) -> TableDataset:
    from fedfit_client.data.export import to_table
    from fedfit_client.data.tabular import TableDataset

    export = import_module(f"fedfit_client.data.readers.{reader}").read(origin)
    return TableDataset(to_table(name, export, source))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path.name}: it cannot be read", str(error)) from None
    except DataError as error:
        raise DataError(f"{path.name}: {error}", error.private) from None

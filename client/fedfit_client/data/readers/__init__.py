"""One reader for each kind of source. Each imports its library only when it is used."""

from importlib import import_module

from fedfit_client.data.source import Source
from fedfit_client.data.table import Table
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


def read(name: str, source: Source) -> Table:
    reader = _reader(source)
    if idle := source.model_fields_set & set().union(*_SETTINGS.values()) - _SETTINGS[reader]:
        raise DataError(f"this kind of source has no use for the setting {listing(sorted(idle))}")
    table: Table = import_module(f"{__name__}.{reader}").read(name, source)
    return table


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

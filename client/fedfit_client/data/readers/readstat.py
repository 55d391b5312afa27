"""Stata, SPSS and SAS files. ReadStat leaves out their declared missing values."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat
from pyreadstat import PyreadstatError, ReadstatError, read_file_in_chunks

from fedfit_client.data.export import BATCH_ROWS, Export
from fedfit_client.data.readers import grid
from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError

_CELLS = 2**22
_WIDTH = ".0123456789"

# The formats of times, the unit that they count, and from when. A duration has no such day.
# ReadStat's own conversion knows few spellings of them, and turns 25 hours into 1 o'clock.
_STATA = [("%-?t[cC].*", "ms", "1960"), ("%-?t?d.*", "D", "1960")]
_SPSS = [
    ("[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR", "s", "1582-10-14"),
    ("[DM]?TIME", "s", None),
]
_SAS = [
    ("DATETIME|DATEAMPM|MDYAMPM|NLDATM|DTDATE|DTMONYY|..?8601D[NTXZ]", "s", "1960"),
    ("(NL)?DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ).?|MONYY|YYMON", "D", "1960"),
    ("JULIAN|(WEEK|WORD)DAT[EX]|..?8601DA", "D", "1960"),
    ("TIME(AMPM)?|HHMM|MMSS|TOD|..?8601TM", "s", None),
]
_PROGRAMS: dict[str, Any] = {
    ".dta": (pyreadstat.read_dta, _STATA),
    ".sav": (pyreadstat.read_sav, _SPSS),
    ".zsav": (pyreadstat.read_sav, _SPSS),
    ".sas7bdat": (pyreadstat.read_sas7bdat, _SAS),
    ".xpt": (pyreadstat.read_xport, _SAS),
}


def read(source: Source) -> Export:
    assert source.path is not None
    path, (function, clocks) = source.path, _PROGRAMS[source.path.suffix.lower()]
    encoding = source.encoding if "encoding" in source.model_fields_set else None
    try:
        table, meta = _table(function, path, encoding)
        formats = _catalogue(path, encoding) if clocks is _SAS else {}
    except (ReadstatError, PyreadstatError, UnicodeError) as error:
        advice = f"if its text is in another encoding, {setting('encoding')}"
        raise DataError(f"it is damaged or not what its name says; {advice}", str(error)) from None
    columns, factors = {}, dict[str, list[str]]()
    for name, column in zip(table.column_names, table.columns, strict=True):
        shown = (meta.original_variable_types[name] or "").rstrip(_WIDTH)
        if clock := next((clock for clock in clocks if re.fullmatch(clock[0], shown)), None):
            column = _times(column, *clock[1:])
        elif labels := meta.variable_value_labels.get(name) or formats.get(shown):
            column, levels = _labelled(column.combine_chunks(), labels, source)
            factors |= {name: levels} if levels else {}
        elif meta.readstat_variable_types[name] == "float":
            column = column.cast(pa.float32())
        columns[name] = column
    return Export([*columns], pa.table(columns).to_batches(BATCH_ROWS), factors=factors)


def _table(function: Any, path: Path, encoding: str | None) -> tuple[pa.Table, Any]:
    is_transport = function is pyreadstat.read_xport  # which does not state how many rows it has
    if is_transport and (path.stat().st_size % 80 or path.read_bytes().count(b"*******MEMB") > 1):
        raise DataError("it is cut short, or holds more than one data set")
    options: Any = {"encoding": encoding, "output_format": "dict"}
    _, meta = function(path, metadataonly=True, **options)
    rows = max(_CELLS // max(meta.number_columns, 1), BATCH_ROWS)
    chunks = read_file_in_chunks(function, path, rows, disable_datetime_conversion=True, **options)
    tables = [pa.table(columns) for columns, _ in chunks] or [pa.table({})]
    return pa.concat_tables(tables, promote_options="permissive"), meta


def _catalogue(path: Path, encoding: str | None) -> dict[str, Any]:
    """SAS keeps value labels in a file of their own."""
    for place in path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"):
        if place.exists():
            _, meta = pyreadstat.read_sas7bcat(place, encoding, "dict")
            return {name.rstrip(_WIDTH): labels for name, labels in meta.value_labels.items()}
    return {}


def _labelled(
    column: pa.Array, labels: dict[Any, str], source: Source
) -> tuple[pa.Array, list[str]]:
    """Labels in place of codes and, if no code lacks one, their order."""
    coded = column.dictionary_encode()
    codes = coded.dictionary.drop_null().to_pylist()
    texts = {code: grid.as_text(code, source.decimal or ".") for code in codes}
    used = sorted(code for code, text in texts.items() if text not in ("", *source.missing))
    texts |= {code: labels[code] for code in used if labels.get(code)}
    levels = [texts[code] for code in used] if all(map(labels.get, used)) else []
    return pa.array(texts.values(), pa.string()).take(coded.indices), levels


def _times(counts: pa.ChunkedArray, unit: Any, start: str | None) -> pa.Array:
    spans = counts.cast(pa.float64()).to_numpy() * np.timedelta64(1, unit).astype("m8[ms]")
    return pa.array(np.datetime64(start) + spans if start else spans)

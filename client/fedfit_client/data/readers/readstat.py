"""Stata, SPSS and SAS files. ReadStat leaves out their declared missing values."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat
from pyreadstat import PyreadstatError, ReadstatError

from fedfit_client.data.export import BATCH_ROWS, Export
from fedfit_client.data.readers import grid
from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError

_CELLS = 2**22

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
    path, suffix = source.path, source.path.suffix.lower()
    function, clocks = _PROGRAMS[suffix]
    if suffix == ".xpt" and (
        path.stat().st_size % 80 or path.read_bytes().count(b"*******MEMB") > 1
    ):
        raise DataError("it is cut short, or holds more than one data set")
    encoding = source.encoding if "encoding" in source.model_fields_set else None
    options: Any = {
        "encoding": encoding,
        "output_format": "dict",
        "disable_datetime_conversion": True,
    }
    try:
        _, meta = function(path, metadataonly=True, **options)
        label_sets = meta.value_labels | (_catalogue(path, encoding) if clocks is _SAS else {})
        rows = max(_CELLS // max(meta.number_columns, 1), BATCH_ROWS)
        chunks = [
            pa.table(c) for c, _ in pyreadstat.read_file_in_chunks(function, path, rows, **options)
        ]
    except (ReadstatError, PyreadstatError, ValueError) as error:
        advice = f"if its text is in another encoding, {setting('encoding')}"
        raise DataError(f"it is damaged or not what its name says; {advice}", str(error)) from None
    if not chunks:
        raise DataError("there are no data rows")
    table, columns, factors = pa.concat_tables(chunks, promote_options="permissive"), {}, {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        shown = (meta.original_variable_types[name] or "").rstrip(".0123456789")
        if labels := label_sets.get(meta.variable_to_label.get(name)):
            column, factors[name] = _labelled(column.combine_chunks(), labels, source)
        elif clock := next((clock for clock in clocks if re.fullmatch(clock[0], shown)), None):
            column = _times(column, *clock[1:])
        elif meta.readstat_variable_types[name] == "float":
            column = column.cast(pa.float32())
        columns[name] = column
    batches = pa.table(columns).to_batches(BATCH_ROWS)
    return Export(
        [*columns], batches, factors={k: levels for k, levels in factors.items() if levels}
    )


def _catalogue(path: Path, encoding: str | None) -> dict[str, Any]:
    """SAS keeps value labels in a file of their own."""
    for place in filter(
        Path.exists, [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
    ):
        return dict(pyreadstat.read_sas7bcat(place, encoding, "dict")[1].value_labels)
    return {}


def _labelled(
    column: pa.Array, labels: dict[Any, str], source: Source
) -> tuple[pa.Array, list[str]]:
    """Labels in place of codes and, if no code lacks one, their order."""
    coded = column.dictionary_encode()
    codes = coded.dictionary.drop_null().to_pylist()
    texts = {code: grid.as_text(code, source.decimal) for code in codes}
    used = sorted(code for code, text in texts.items() if text not in ("", *source.missing))
    texts |= {code: labels[code] for code in used if labels.get(code)}
    levels = [texts[code] for code in used] if all(map(labels.get, used)) else []
    return pa.array(texts.values(), pa.string()).take(coded.indices), levels


def _times(counts: pa.ChunkedArray, unit: Any, start: str | None) -> pa.Array:
    spans = counts.cast(pa.float64()).to_numpy() * np.timedelta64(1, unit).astype("m8[ms]")
    return pa.array(np.datetime64(start) + spans if start else spans)

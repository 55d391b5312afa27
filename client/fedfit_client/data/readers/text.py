"""CSV and its relatives."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedfit_client.data.export import Export
from fedfit_client.data.readers import grid, header
from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError

MAX_LINE = 2**23
_DELIMITERS = "\t;|,"  # a comma comes last, as it may be a decimal mark
_ERROR_CELLS = """
    #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #N/A #SPILL! #CALC! #ERROR! Err:502 #WERT! #BEZUG!
    #ZAHL! #NV #VALEUR! #NOM? #NOMBRE! #¡DIV/0! #¡VALOR! #¡REF! #¡NUM! #¿NOMBRE? #VALOR! #VALORE!
    #N/D #WAARDE! #DEEL/0! #N/B
"""


class _Layout(NamedTuple):
    delimiter: str
    names: header.Row
    skip: int
    """The lines above the data."""
    regular: bool
    """Whether most rows have a field for each name."""


def read(source: Source) -> Export:
    with _open(source) as stream, io.TextIOWrapper(stream, source.encoding, newline="") as file:
        sample = islice(iter(lambda: file.readline(MAX_LINE), ""), header.sample(source))
        lines = [line.removeprefix("\ufeff") for line in sample]
    if MAX_LINE in map(len, lines):
        raise DataError(f"a line has more than {MAX_LINE:,} characters")
    marks = source.delimiter
    if lines and (hint := re.fullmatch(r'"?sep=([\t -~])"?\s*', lines[0])):  # Excel's own
        lines[0], marks = "\n", marks or hint[1]
    # The final tab reads a table of one column.
    known = _DELIMITERS + " " * bool(source.names)
    marks = marks or "".join(m for m in known if any(m in line for line in lines)) + "\t"
    layouts = [layout for mark in marks if (layout := _split(lines, mark, source))]
    if not layouts:
        raise header.not_found([lines])
    regular = (layout for layout in layouts if layout.regular and len(layout.names) > 1)
    layout = next(regular, None) or max(layouts, key=lambda it: (len(it.names), it.regular))
    rows = grid.data_rows(_batches(source, layout))
    return Export(layout.names, rows, point_is_usual=layout.delimiter == ",", may_have_totals=True)


@contextmanager
def _open(source: Source) -> Iterator[pa.NativeFile]:
    packed = str(source.path).lower().endswith(".gz")
    try:
        with pa.input_stream(source.path, "gzip" if packed else None) as stream:
            yield stream
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            advice = setting('encoding (such as "cp1252" or "utf-16")')
            cause = f"it is not {source.encoding.upper()} text; save it so, or {advice}"
            raise DataError(cause) from None
        if re.search("Empty CSV|Could not skip", str(error)):
            raise DataError("there are no data rows") from None
        raise DataError("it is not a table; a quote may be left open", str(error)) from None


def _split(lines: list[str], delimiter: str, source: Source) -> _Layout | None:
    reader = csv.reader(lines, delimiter=delimiter)
    rows, ends = [], [0]
    with suppress(csv.Error):  # a very long field ends the sample
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    if (found := header.find(rows, source)) is None:
        return None
    names, start = found
    if len(names) == 1 and re.match(f'[^"]*[{_DELIMITERS}]', lines[max(ends[start] - 1, 0)]):
        return None  # a whole line, under the wrong delimiter
    fits = [len(row) == len(names) for row in rows[start:] if "".join(row).strip()]
    return _Layout(delimiter, names, ends[start], 2 * sum(fits) > len(fits))


def _batches(source: Source, layout: _Layout) -> Iterator[pa.RecordBatch]:
    width, rows, ragged = len(layout.names), layout.skip, list[pyarrow.csv.InvalidRow]()
    keys = [str(position) for position in range(width)]

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        nonlocal rows
        if not row.text.replace(layout.delimiter, "").strip():
            rows += not ragged
            return "skip"
        ragged.append(row)
        words = row.actual_columns == 1 and " " in row.text.strip()
        is_note = (words or grid.MARKED_NOTE.match(row.text.lstrip('"'))) and len(ragged) < 100
        return "skip" if is_note else "error"

    block = min(max(2**20, width * 2**14), 2**26)
    options = (  # with threads, rows would have no numbers
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=block,
            skip_rows=layout.skip,
            column_names=keys,
            encoding=source.encoding,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=_ERROR_CELLS.split(),
            strings_can_be_null=True,
        ),
    )
    with _open(source) as stream:
        try:
            for batch in pyarrow.csv.open_csv(stream, *options):
                _check_quotes(batch, layout)
                rows += len(batch)
                yield batch
            if not ragged or ragged[0].number > rows:  # footnotes have no row below them
                return
        except pa.ArrowInvalid:
            if not ragged:
                raise
    raise DataError(
        f"row {ragged[0].number} has {ragged[0].actual_columns} fields, but "
        f"{'`names`' if source.names else 'the header'} has {width}; mend or remove that row",
        f"It starts with {ragged[0].text[:80]!r}.",
    )


def _check_quotes(batch: pa.RecordBatch, layout: _Layout) -> None:
    """A quote left open swallows whole rows into one cell, and the field count does not show it."""
    for name, column in zip(layout.names, batch.columns, strict=True):
        if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            continue
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            breaks = cell.rstrip().count("\n")
            if breaks and cell.count(layout.delimiter) == breaks * (len(layout.names) - 1):
                raise DataError(
                    f"a quote in column {name!r} is left open", f"The cell starts {cell[:60]!r}."
                )

"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedfit_client.tables.readers import grid
from fedfit_client.tables.source import Source, setting
from fedfit_client.tables.storage import store
from fedfit_client.tables.table import Table
from fedfit_common.errors import DataError

MAX_LINE = 2**23
_DELIMITERS = "\t;|,"  # a comma comes last, as it may be a decimal mark


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    skip: int
    """The lines up to the header's end."""
    regular: bool
    """Whether most rows have as many fields as the header."""


def read(name: str, source: Source) -> Table:
    try:
        layout = _layout(_first_lines(source), source)
        names = grid.column_names(layout.header)
        parts, digest = store(grid.data_rows(_batches(source, layout), source))
    except UnicodeError:
        raise _wrong_encoding(source) from None
    except (csv.Error, pa.ArrowInvalid) as error:
        if "invalid UTF8" in str(error):
            raise _wrong_encoding(source) from None
        raise DataError("it is not a table of text; a quote may be left open", str(error)) from None
    return Table.of(name, parts, names, source, digest, point_is_usual=layout.delimiter == ",")


def _wrong_encoding(source: Source) -> DataError:
    advice = setting('encoding (such as "cp1252" or "utf-16")')
    return DataError(f"it is not {source.encoding.upper()} text; save it so, or {advice}")


def _first_lines(source: Source) -> list[str]:
    count = (source.header or 0) + 2 * grid.HEADER_WITHIN
    with io.TextIOWrapper(pa.input_stream(source.path), source.encoding, newline="") as file:
        lines: list[str] = []
        for line in islice(iter(lambda: file.readline(MAX_LINE), ""), count):
            if len(line) == MAX_LINE:
                raise DataError(f"line {len(lines) + 1} has more than {MAX_LINE:,} characters")
            lines.append(line.removeprefix("\ufeff"))
    return lines


def _layout(lines: list[str], source: Source) -> _Layout:
    if lines and (hint := re.fullmatch(r'"?sep=([\t -~])"?\s*', lines[0])):  # Excel's own
        return _split(["\n", *lines[1:]], source.delimiter or hint[1], source)
    present = [mark for mark in _DELIMITERS if any(mark in line for line in lines)]
    layouts = [_split(lines, mark, source) for mark in source.delimiter or present]
    layouts = [layout for layout in layouts if len(layout.header) > 1]
    if regular := [layout for layout in layouts if layout.regular]:
        return regular[0]
    widest = max(layouts, key=lambda layout: len(layout.header), default=None)
    return widest or _split(lines, source.delimiter or "\t", source)


def _split(lines: list[str], delimiter: str, source: Source) -> _Layout:
    reader = csv.reader(lines, delimiter=delimiter)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:  # under the wrong delimiter, a long line is one overlong field
        return _Layout(delimiter, [], 0, False)
    index = grid.header_row(rows, source)
    widths = Counter(len(row) for row in rows[index + 1 :] if "".join(row).strip())
    regular = 2 * widths[len(rows[index])] > widths.total()
    return _Layout(delimiter, rows[index], ends[index], regular)


def _batches(source: Source, layout: _Layout) -> Iterator[pa.RecordBatch]:
    width, ragged = len(layout.header), []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(layout.delimiter, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    keys = [str(position) for position in range(width)]
    try:
        for batch in pyarrow.csv.open_csv(
            source.path,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # or rows have no numbers
                block_size=min(max(2**20, width * 2**14), 2**26),
                skip_rows=layout.skip,
                column_names=keys,
                encoding=source.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        ):
            _check_quotes(batch, layout)
            yield batch
    except pa.ArrowInvalid as error:
        if ragged:
            raise DataError(
                f"row {ragged[0].number} has {ragged[0].actual_columns} fields, but the header "
                f"has {width}; mend or remove that row",
                f"It starts with {ragged[0].text[:80]!r}.",
            ) from None
        if not re.search("Empty CSV|Could not skip", str(error)):
            raise


def _check_quotes(batch: pa.RecordBatch, layout: _Layout) -> None:
    """A quote left open swallows whole rows into one cell, and the field count does not show it."""
    for name, column in zip(layout.header, batch.columns, strict=True):
        if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            continue
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            breaks = cell.rstrip().count("\n")
            if breaks and cell.count(layout.delimiter) == breaks * (len(layout.header) - 1):
                raise DataError(
                    f"a quote in column {name!r} is left open", f"The cell starts {cell[:60]!r}."
                )

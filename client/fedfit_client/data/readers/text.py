"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedfit_client.data.export import Export
from fedfit_client.data.readers import grid, header
from fedfit_client.data.source import Source, setting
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


def read(source: Source) -> Export:
    try:
        layout = _layout(_first_lines(source), source)
    except UnicodeError:
        raise _wrong_encoding(source) from None
    rows = grid.data_rows(_batches(source, layout))
    return Export(layout.header, rows, point_is_usual=layout.delimiter == ",", may_have_totals=True)


def _wrong_encoding(source: Source) -> DataError:
    advice = setting('encoding (such as "cp1252" or "utf-16")')
    return DataError(f"it is not {source.encoding.upper()} text; save it so, or {advice}")


def _first_lines(source: Source) -> list[str]:
    count = (source.header or 0) + header.SAMPLE
    with io.TextIOWrapper(pa.input_stream(source.path), source.encoding, newline="") as file:
        lines: list[str] = []
        for line in islice(iter(lambda: file.readline(MAX_LINE), ""), count):
            if len(line) == MAX_LINE:
                raise DataError(f"line {len(lines) + 1} has more than {MAX_LINE:,} characters")
            lines.append(line.removeprefix("\ufeff"))
    return lines


def _layout(lines: list[str], source: Source) -> _Layout:
    marks = source.delimiter
    if lines and (hint := re.fullmatch(r'"?sep=([\t -~])"?\s*', lines[0])):  # Excel's own
        lines, marks = ["\n", *lines[1:]], marks or hint[1]
    # The final tab reads a table of one column.
    marks = marks or "".join(m for m in _DELIMITERS if any(m in line for line in lines)) + "\t"
    layouts = [layout for mark in marks if (layout := _split(lines, mark, source))]
    if not layouts:
        raise header.not_found([lines])
    regular = [layout for layout in layouts if layout.regular and len(layout.header) > 1]
    if regular:
        return regular[0]
    return max(layouts, key=lambda layout: (len(layout.header), layout.regular))


def _split(lines: list[str], delimiter: str, source: Source) -> _Layout | None:
    reader = csv.reader(lines, delimiter=delimiter)
    rows, ends = [], []
    with suppress(csv.Error):  # a very long field ends the sample
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    if (index := header.find(rows, source)) is None:
        return None
    if len(rows[index]) == 1 and re.match(f'[^"]*[{_DELIMITERS}]', lines[ends[index] - 1]):
        return None  # a whole line, under the wrong delimiter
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
    except UnicodeError:
        raise _wrong_encoding(source) from None
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise _wrong_encoding(source) from None
        if ragged:
            raise DataError(
                f"row {ragged[0].number} has {ragged[0].actual_columns} fields, but the header "
                f"has {width}; mend or remove that row",
                f"It starts with {ragged[0].text[:80]!r}.",
            ) from None
        if not re.search("Empty CSV|Could not skip", str(error)):
            cause = "it is not a table of text; a quote may be left open"
            raise DataError(cause, str(error)) from None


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

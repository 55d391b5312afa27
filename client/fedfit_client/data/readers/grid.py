"""Rows of cells as text, and what people put below a table: empty rows and footnotes."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from fedfit_client.data import arrow

MARKED_NOTE = re.compile(r"[*†‡#¹²³].*[^\W\d]|[^\W\d][\w ]*: ")
_WORD = re.compile(r"[^\W\d_]{2,}")


def as_text(value: object, decimal: str = ".") -> str:
    """A cell that a workbook or a database has typed, as a text file would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0").replace(".", decimal)
    if isinstance(value, Decimal):
        return f"{value:f}".replace(".", decimal)
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.15g} s"
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def text_batch(rows: Sequence[Sequence[object]], decimal: str | None) -> pa.RecordBatch:
    mark = decimal or "."
    columns = [arrow.texts([as_text(v, mark) for v in cells]) for cells in zip(*rows, strict=True)]
    return pa.RecordBatch.from_arrays(columns, names=[""] * len(columns))


def data_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Without empty rows, or the footnotes after the last row."""
    top, held = None, list[pa.RecordBatch]()
    for batch in filter(len, map(_without_empty_rows, batches)):
        top, end = batch[:100] if top is None else top, len(batch)
        while end and _is_note(batch, end - 1, top):
            end -= 1
        if end:
            yield from [*held, batch[:end]]
            held.clear()
        held += [batch[end:]] if end < len(batch) else []


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    def blank(column: pa.Array) -> pa.Array:
        return pc.is_in(pc.utf8_trim_whitespace(column), arrow.texts([""]))

    # In a table of one column, an empty cell is a missing value and keeps its place.
    if batch.num_columns == 1 or not blank(batch.column(0)).true_count:
        return batch
    return batch.filter(pc.invert(functools.reduce(pc.and_, map(blank, batch.columns))))


def _filled(batch: pa.RecordBatch, row: int) -> dict[int, str]:
    cells = (column[row].as_py() or "" for column in batch.columns)
    return {place: cell.strip() for place, cell in enumerate(cells) if cell.strip()}


def _is_note(batch: pa.RecordBatch, row: int, top: pa.RecordBatch) -> bool:
    """A lone cell that is marked as a note, or has more words than its column's first cells."""
    if batch.num_columns == 1 or len(filled := _filled(batch, row)) != 1:
        return False
    [(place, text)] = filled.items()
    above = [cells.get(place, "") for at in range(len(top)) if len(cells := _filled(top, at)) > 1]
    most = max((len(_WORD.findall(cell)) for cell in above), default=len(text))
    return bool(MARKED_NOTE.match(text)) or len(_WORD.findall(text)) > most

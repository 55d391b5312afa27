"""What people put around a table in a text file or a sheet: empty rows and totals."""

import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfit_client.data import arrow, cells
from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError
from fedfit_common.labels import clean, label

BATCH_ROWS = 2**14
MAX_COLUMNS = 100_000

_TOTAL = r"^(?:(?:grand |sub-?)?totals?|sum|mean|average|gesamt|summe|totaal|totale|合计|合計):?$"


def column_names(header: Sequence[str]) -> dict[str, str]:
    if len(header) > MAX_COLUMNS:
        raise DataError(f"it has more than {MAX_COLUMNS:,} columns")
    return {str(position): clean(name) for position, name in enumerate(header)}


def as_text(value: object) -> str:
    """A cell that a workbook or a database has typed, as a text file would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return label(value)
    return "" if value is None else re.sub(cells.MIDNIGHT, "", str(value))


def text_batch(rows: Sequence[Sequence[object]]) -> pa.RecordBatch:
    columns = [arrow.texts(map(as_text, column)) for column in zip(*rows, strict=True)]
    return pa.RecordBatch.from_arrays(columns, names=[""] * len(columns))


def tidy_batch(batch: pa.RecordBatch, source: Source) -> pa.RecordBatch:
    columns = [cells.tidy(column, source.missing) for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, names=[""] * len(columns))


def data_rows(batches: Iterable[pa.RecordBatch], source: Source) -> Iterator[pa.RecordBatch]:
    """Tidy batches from batches of text, without empty rows or a row of totals."""
    held, sums = None, np.zeros(1)
    for batch in filter(len, map(_without_empty_rows, batches)):
        if held is not None:
            yield held
        held, text = tidy_batch(batch, source), batch
        sums = sums + [_sum(column) for column in held.columns]
    if held is None:
        return
    if source.totals_row == "keep" or not (_says_total(text) or _adds_up(held, sums)):
        yield held
    elif source.totals_row == "drop":
        yield tidy_batch(text[:-1], source)
    else:
        advice = setting('totals_row = "drop" or "keep"')
        raise DataError(f"the last row looks like totals; remove it, or {advice}")


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    def blank(column: pa.Array) -> pa.Array:
        return pc.equal(pc.utf8_trim_whitespace(column), arrow.texts([""])[0])

    # In a table of one column, an empty cell is a missing value and keeps its place.
    if batch.num_columns == 1 or not blank(batch.column(0)).true_count:
        return batch
    return batch.filter(pc.invert(functools.reduce(pc.and_, map(blank, batch.columns))))


def _sum(column: pa.Array) -> float:
    return float(pc.sum(column).as_py() or 0) if pa.types.is_floating(column.type) else math.nan


def _says_total(text: pa.RecordBatch) -> bool:
    """Whether the last row has a word such as Total, which is no level of its column."""
    return any(
        re.match(_TOTAL, column[-1].as_py().strip(), re.I)
        and pc.equal(column, column[-1]).true_count == 1
        for column in text.columns
    )


def _adds_up(batch: pa.RecordBatch, sums: np.ndarray) -> bool:
    """Whether the last row has gaps, and each of its numbers is the sum of those above it."""
    last = np.array([_sum(column[-1:]) for column in batch.columns])
    known = np.isfinite(sums) & (last != 0)
    has_gaps = any(column[-1:].null_count for column in batch.columns)
    return bool(has_gaps and known.any() and np.allclose(2 * last[known], sums[known], 1e-6, 0))

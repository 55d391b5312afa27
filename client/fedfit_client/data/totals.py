"""A last row that sums up the others, as people add to a sheet."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfit_client.data.chunk import Part, Selection
from fedfit_client.data.source import Source, setting
from fedfit_client.data.storage import Stored
from fedfit_client.data.table import Table
from fedfit_common.errors import DataError

_WORD = r"(?i)(?:(?:grand |sub-?)?totals?|sum|mean|average|gesamt|summe|totaal|totale|合计|合計):?"


def must_drop(table: Table, keys: list[str], source: Source) -> bool:
    if source.totals_row == "keep" or not _ends_in_totals(table, keys):
        return False
    if source.totals_row is None:
        advice = setting('totals_row = "drop" or "keep"')
        raise DataError(f"the last row looks like totals; remove it, or {advice}")
    return True


def without_last_row(parts: Sequence[Part], keys: list[str]) -> list[Part]:
    [(_, columns)] = parts[-1].read(keys)
    rest = pa.RecordBatch.from_arrays(list(columns.values()), names=keys)[:-1]
    return [*parts[:-1], Stored(parts[-1].first, rest)] if len(rest) else [*parts[:-1]]


def _ends_in_totals(table: Table, keys: list[str]) -> bool:
    """It has a word such as Total that no other row has, or it has gaps and its numbers add up."""
    [(_, columns)] = table.parts[-1].read(keys)
    last = {key: column[-1] for key, column in columns.items() if column[-1].is_valid}
    for key, cell in last.items():
        if re.fullmatch(_WORD, str(cell)) and _count(table, key, cell) == 1:
            return True
    if len(last) == len(columns):
        return False
    verdicts = (verdict for key in last if (verdict := _adds_up(table, key)) is not None)
    return next(verdicts, False) and all(verdicts)


def _count(table: Table, key: str, cell: pa.Scalar) -> int:
    columns = (found[key] for part in table.parts for _, found in part.read([key]))
    return sum(pc.equal(column, cell).true_count for column in columns if column.type == cell.type)


def _adds_up(table: Table, key: str) -> bool | None:
    """None where the column is no evidence either way."""
    types, total, last = table.types.of([key]), 0.0, 0.0
    for chunk in table.chunks(Selection({key: key}, types)) if types[key].kind == "number" else ():
        values = chunk.numbers(key)
        total, last = total + float(values[np.isfinite(values)].sum()), float(values[-1])
    return math.isclose(2 * last, total, rel_tol=1e-6) if last else None

"""Which row names the columns. It is never a row of numbers, as column names leave the site."""

import re
from collections import Counter
from collections.abc import Sequence

from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError
from fedfit_common.labels import clean, fold

_NUMERIC = re.compile(r"[-+−.,]?\d[-+\d.,:/\s]*(?:[eE][-+]?\d+)?")

type Row = Sequence[str]


def sample(source: Source) -> int:
    """How many rows show where the table starts."""
    return (source.header or 0) + 100


def find(rows: Sequence[Row], source: Source) -> tuple[Row, int] | None:
    """The columns' names, and how many rows come before the data."""
    if source.names and not source.header:
        repeats = rows and [*map(fold, map(clean, rows[0]))] == [*map(fold, source.names)]
        return source.names, int(bool(repeats))
    start = source.header or _header_row(rows, source)
    return (source.names or rows[start - 1], start) if 0 < start <= len(rows) else None


def _header_row(rows: Sequence[Row], source: Source) -> int:
    """Of the rows above the first numbers, the one that names most of the table's columns."""
    rows = [[cell.strip() for cell in row] for row in rows]
    filled = [index for index, row in enumerate(rows) if any(row)]
    body = [rows[index] for index in filled[len(filled) // 2 :]]
    usage = Counter(column for row in body for column, cell in enumerate(row) if cell)
    columns = sorted(column for column, used in usage.items() if 2 * used > len(body))
    widths = Counter(map(len, body))

    def cells(index: int) -> list[str]:
        return [rows[index][column] for column in columns if column < len(rows[index])]

    candidates, has_data = list[int](), False
    for index in filled:
        first, *others = rows[index]
        if first.endswith(":") and others and not others[0].endswith(":"):  # "Exported:,today"
            continue
        if not any(map(_NUMERIC.fullmatch, rows[index])) or (
            not candidates and _counts(rows[index])
        ):
            candidates.append(index)
        elif widths[len(rows[index])] and 3 * sum(map(bool, cells(index))) > 2 * len(columns):
            has_data = True
            break

    def merit(index: int) -> tuple[int, ...]:
        # The first column may be a data frame's index, which has no name.
        names = set(cells(index)[len(columns) > 1 :]) - {"", *source.missing}
        after_gap = has_data and index > 0 and not any(rows[index - 1])
        return len(names), widths[len(rows[index])] > 0, after_gap

    return max(candidates, key=merit, default=-1) + 1


def _counts(row: Row) -> bool:
    """Whether its numbers run on like names, as in id,2023,2024 or y,0,1,2."""
    numbers = [cell for cell in row if _NUMERIC.fullmatch(cell)]
    if not 1 < len(numbers) < sum(map(bool, row)) or not re.fullmatch(r"[0-9]{1,6}", numbers[0]):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]


def not_found(rows: Sequence[Row]) -> DataError:
    if not any(cell.strip() for row in rows for cell in row):
        return DataError("it is empty")
    advice = setting('header = its number, or names = ["id", "age", ...]')
    return DataError(f"no row names the columns; add one, or {advice}")

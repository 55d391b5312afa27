"""Which rows of a chunk meet a study's `where`."""

import operator
import re

import numpy as np
import pyarrow as pa

from fedfit_client.data.chunk import Chunk
from fedfit_common.errors import DataError
from fedfit_common.labels import ISO_DATE, NUMBER, case_advice, label, likeness
from fedfit_common.protocol.setup import Kind
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.where import Comparison, Condition, comparisons

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def kinds_for(comparison: Comparison) -> tuple[Kind, ...]:
    """What the column must hold for the comparison to mean what it says."""
    kinds = {_kind(value) for value in comparison.values}
    if comparison.operator in _ORDERS:
        return ("number",) if "number" in kinds else ("date",)
    return (*kinds, "mixed")


def _kind(value: str | float) -> Kind:
    if isinstance(value, float) or re.fullmatch(NUMBER, value):
        return "number"
    return "date" if re.fullmatch(ISO_DATE, value) else "text"


def eligible(study: Study, chunk: Chunk) -> Chunk:
    return chunk.take(meets(study.condition, study, chunk).nonzero()[0]) if study.where else chunk


def unmet(study: Study, chunk: Chunk) -> set[tuple[str, str]]:
    """The columns and labels in the criteria that no row has, as when one is mistyped."""
    found = set()
    for comparison in comparisons(study.condition):
        column, key = comparison.column, study.level_key(comparison.column)
        if texts := [str(value) for value in comparison.values if _kind(value) == "text"]:
            own = set(map(key, chunk.labels(column).names))
            found |= {(column, text) for text in texts if key(text) not in own}
    return found


def meets(condition: Condition, study: Study, chunk: Chunk) -> np.ndarray:
    if not isinstance(condition, Comparison):
        join = np.logical_and if condition.word == "and" else np.logical_or
        return np.asarray(join.reduce([meets(part, study, chunk) for part in condition.parts]))
    column, order = condition.column, _ORDERS.get(condition.operator)
    if chunk.types[column].kind == "number":
        x = chunk.numbers(column)
        numbers = [float(value) for value in condition.values if _kind(value) == "number"]
        if pa.types.is_float32(chunk.columns[column].type):
            numbers = np.array(numbers, np.float32).tolist()
        found = order(x, numbers[0]) if order else np.isin(x, numbers)
    else:
        labels = chunk.labels(column)
        found = labels.spread(_compare(condition, labels.names, study, chunk), False)
    return np.asarray(chunk.present(column) & (found != (condition.operator == "not in")))


def _compare(comparison: Comparison, names: list[str], study: Study, chunk: Chunk) -> list[bool]:
    column, values = comparison.column, {label(value) for value in comparison.values}
    if chunk.types[column].kind == "date":  # a day covers all its hours
        test = _ORDERS.get(comparison.operator, operator.eq)
        days = [value.replace("T", " ") for value in values]
        return [any(test(n.replace("T", " ")[: len(day)], day) for day in days) for n in names]
    similar = {likeness(value) for value in values}
    exact, alike = [name in values for name in names], [likeness(n) in similar for n in names]
    if study.case_of(column) is None and exact != alike:
        raise DataError(
            f"column {column!r} spells a label of `{comparison}` in another case. "
            f"{case_advice(column)}"
        )
    return alike if study.case_of(column) == "merge" else exact

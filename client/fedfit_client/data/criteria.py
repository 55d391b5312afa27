"""Which rows of a chunk meet a condition, of `where` or of an indicator."""

import operator
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from fedfit_client.data import cells
from fedfit_client.data.chunk import Chunk
from fedfit_common import dates
from fedfit_common.errors import DataError, StudyError
from fedfit_common.labels import (
    EXACT_INTEGERS,
    case_advice,
    codes_advice,
    is_number,
    likeness,
    whole,
)
from fedfit_common.protocol.setup import Kind
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.where import Comparison, Condition, Value

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def kinds_for(comparison: Comparison) -> tuple[Kind, ...]:
    """What the column must hold for the comparison to mean what it says."""
    if comparison.sides:
        return ("number",)
    kinds = [value.kind for value in comparison.values]
    if comparison.operator in _ORDERS and "text" in kinds:
        raise StudyError(f"`{comparison}` names a date or time that does not exist")
    return (*kinds,) if comparison.operator in _ORDERS else (*kinds, "mixed")


def eligible(study: Study, chunk: Chunk) -> Chunk:
    return chunk.take(meets(study.condition, study, chunk).nonzero()[0]) if study.where else chunk


def meets(condition: Condition, study: Study, chunk: Chunk) -> np.ndarray:
    if not isinstance(condition, Comparison):
        join = np.logical_and if condition.word == "and" else np.logical_or
        return np.asarray(join.reduce([meets(part, study, chunk) for part in condition.parts]))
    column, order = condition.column, _ORDERS.get(condition.operator)
    if condition.sides:
        return _derived(condition, chunk)
    if _floats_suffice(condition, chunk):
        x = chunk.numbers(column)
        numbers = [float(value.text) for value in condition.values if value.kind == "number"]
        held = cells.rounded(numbers, chunk.columns[column])
        found = order(x, held[0]) if order else np.isin(x, held)
    elif chunk.types[column].kind == "date":
        labels = chunk.written(column)
        met = _in_time(condition, [*chunk.moments(column, labels.names)])
        found = labels.spread(met.tolist(), False)
    else:
        labels = chunk.labels(column)
        found = labels.spread(_has_label(condition, study, chunk, labels.names), False)
    return np.asarray(chunk.present(column) & (found != (condition.operator == "not in")))


def _derived(comparison: Comparison, chunk: Chunk) -> np.ndarray:
    """A row in which a side is undefined meets no comparison."""
    sides = [side.evaluate(chunk.numbers) for side in comparison.sides]
    left, *right = sides
    test: Callable[..., Any] = _ORDERS.get(comparison.operator, operator.eq)
    others: list[Array | float] = [*right, *(float(value.text) for value in comparison.values)]
    found = np.any([test(left, other) for other in others], axis=0)
    known = np.all([*map(np.isfinite, sides), *map(chunk.present, comparison.columns)], axis=0)
    return np.asarray(known & (found != (comparison.operator == "not in")))


def _floats_suffice(comparison: Comparison, chunk: Chunk) -> bool:
    """Whether neither a spelling nor an eighteenth digit can matter."""
    type, column = chunk.types[comparison.column], chunk.columns[comparison.column]
    if type.kind != "number":
        return False
    numbers = [Decimal(value.text) for value in comparison.values if value.kind == "number"]
    long = [x for x in numbers if abs(x) >= EXACT_INTEGERS and x != Decimal(f"{x:.14e}")]
    if cells.is_typed(column):
        if np.isin([float(x) for x in long], chunk.numbers(comparison.column)).any():
            raise DataError(
                f"column {comparison.column!r} holds floating-point numbers, which lack the last "
                f"digits that `{comparison}` needs; store it as text or as integers"
            )
        return True
    if cells.is_text(column) and any(abs(x) >= EXACT_INTEGERS for x in numbers):
        return False
    spelt = type.has_twins or any(value.quoted for value in comparison.values)
    return comparison.operator in _ORDERS or not spelt


def _has_label(comparison: Comparison, study: Study, chunk: Chunk, names: list[str]) -> list[bool]:
    column, values = comparison.column, comparison.values
    if order := _ORDERS.get(comparison.operator):
        return [order(Decimal(name), Decimal(values[0].text)) for name in names]
    exact, similar = {value.text for value in values}, {likeness(value.text) for value in values}
    numbers = {Decimal(value.text): value for value in values if value.kind == "number"}

    def has(name: str) -> bool:
        if name in exact:
            return True
        if is_number(name):
            value = numbers.get(Decimal(name))
            return value is not None and _is_code(value, comparison, study, chunk, name)
        if likeness(name) in similar and study.case_of(column) is None:
            raise DataError(
                f"column {column!r} spells a label of `{comparison}` in another case. "
                f"{case_advice(column)}"
            )
        return likeness(name) in similar and study.case_of(column) == "merge"

    return [*map(has, names)]


def _is_code(value: Value, comparison: Comparison, study: Study, chunk: Chunk, name: str) -> bool:
    """For a label with the value's number and another spelling."""
    column = comparison.column
    if rule := study.codes_of(column):
        return rule == "merge" or not (value.quoted or chunk.types[column].has_twins)
    if chunk.types[column].has_twins:
        if value.is_code:
            return False
        raise DataError(
            f"column {column!r} spells a number of `{comparison}` in several ways, as codes may. "
            f"Put it in quotes to mean that spelling alone. {codes_advice(column)}"
        )
    if value.quoted and whole(name) != whole(value.text):
        raise DataError(
            f"column {column!r} spells a code of `{comparison}` in another way, as when zeros are "
            f"lost. {codes_advice(column)}",
            f"It has {name!r}.",
        )
    return True


def _in_time(comparison: Comparison, moments: list[datetime]) -> np.ndarray:
    """A day covers all its hours, and a minute its seconds."""
    test, met = _ORDERS.get(comparison.operator, operator.eq), np.zeros(len(moments), bool)
    for start, span in filter(None, (value.period for value in comparison.values)):
        if start.tzinfo and not all(moment.tzinfo for moment in moments):
            raise DataError(f"`{comparison}` names a time zone, but the column's times have none")
        readings = [moments]
        if not start.tzinfo and any(moment.tzinfo for moment in moments):
            clocks = moments, map(dates.in_utc, moments)
            readings = [[moment.replace(tzinfo=None) for moment in clock] for clock in clocks]
        own, *universal = ([test((m - start) // span, 0) for m in clock] for clock in readings)
        if universal and own != universal[0]:
            raise DataError(
                f"column {comparison.column!r} has times with zones, so `{comparison}` needs one "
                f"too, as in '{start:%Y-%m-%dT%H:%M}Z' or '{start:%Y-%m-%dT%H:%M}+01:00'"
            )
        met |= np.array(own, bool)
    return met

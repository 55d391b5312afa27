"""Inclusion criteria: comparisons of a column with constants, joined by `and` and `or`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from fedfit_common.errors import StudyError
from fedfit_common.labels import ISO_DATE, NUMBER
from fedfit_common.study.formulas.tokens import Tokens

MAX_COMPARISONS = 200


@dataclass(frozen=True)
class Comparison:
    """A row whose cell is missing meets no comparison."""

    column: str
    operator: str
    """`in`, `not in`, or an order: <, <=, > or >=."""
    values: tuple[str | float, ...]


@dataclass(frozen=True)
class Junction:
    word: Literal["and", "or"]
    parts: tuple[Condition, ...]


type Condition = Comparison | Junction


@lru_cache(maxsize=16)
def parse(criteria: tuple[str, ...]) -> Condition:
    """The condition that all the criteria hold."""
    parts = []
    for text in criteria:
        tokens = Tokens(text)
        parts.append(_junction(tokens, "or"))
        tokens.finish("`and`, `or` or the end")
    condition = Junction("and", tuple(parts))
    if len(list(comparisons(condition))) > MAX_COMPARISONS:
        raise StudyError(f"there are more than {MAX_COMPARISONS} comparisons")
    return condition


def comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for part in condition.parts:
            yield from comparisons(part)


def _junction(tokens: Tokens, word: Literal["and", "or"]) -> Condition:
    parts: list[Condition] = []
    while not parts or tokens.accept(word):
        parts.append(_junction(tokens, "and") if word == "or" else _comparison(tokens))
    return Junction(word, tuple(parts))


def _comparison(tokens: Tokens) -> Condition:
    if tokens.accept("("):
        with tokens.nested():
            return _junction(tokens, "or")
    column = tokens.column()
    operator = tokens.accept("=", "==", "!=", "<", "<=", ">", ">=", "in", "not")
    operator = operator or tokens.fail("one of ==, !=, <, <=, >, >=, `in` and `not in`")
    if operator == "not":
        operator = f"not {tokens.expect('in')}"
    if operator.endswith("in"):
        return Comparison(column, operator, tokens.sequence(tokens.value))
    operator = {"=": "in", "==": "in", "!=": "not in"}.get(operator, operator)
    value = tokens.value()
    is_label = isinstance(value, str) and not re.fullmatch(f"{NUMBER}|{ISO_DATE}", value)
    if is_label and not operator.endswith("in"):
        raise StudyError(f"{operator} compares numbers, or dates such as '2024-12-31'")
    return Comparison(column, operator, (value,))

"""Conditions, in `where` and in I(): comparisons, joined by `and` and `or`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Literal

from fedfit_common import dates
from fedfit_common.errors import StudyError
from fedfit_common.labels import canonical, is_number, label, whole
from fedfit_common.study.formulas import arithmetic
from fedfit_common.study.formulas.arithmetic import Constant, Expression
from fedfit_common.study.formulas.tokens import Tokens, quote

MAX_COMPARISONS = 200
OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "in", "not")


@dataclass(frozen=True)
class Value:
    """A constant, as it is spelt."""

    text: str
    quoted: bool

    def __str__(self) -> str:
        return repr(self.text) if self.quoted else self.text

    @cached_property
    def kind(self) -> Literal["number", "date", "text"]:
        return "number" if is_number(self.text) else "date" if self.period else "text"

    @cached_property
    def period(self) -> tuple[datetime, timedelta] | None:
        return dates.period(self.text)

    @property
    def is_code(self) -> bool:
        """Whether its spelling is meant: nobody writes a mere number as 042 or 345.10."""
        return self.quoted or canonical(self.text) != whole(self.text)


@dataclass(frozen=True)
class Comparison:
    """A row whose cell is missing meets no comparison."""

    column: str
    operator: str
    """`in`, `not in`, or an order: <, <=, > or >=."""
    values: tuple[Value, ...]
    sides: tuple[Expression, ...] = ()
    """Unless it compares a plain column with constants: its left, and any right but `values`."""

    @property
    def columns(self) -> list[str]:
        """The first comes twice if there is arithmetic."""
        return [self.column, *(column for side in self.sides for column in side.columns)]

    def __str__(self) -> str:
        left, *right = [side.label for side in self.sides] or [quote(self.column)]
        if len(right := right or [*map(str, self.values)]) > 1:
            return f"{left} {self.operator} [{', '.join(right)}]"
        sign = {"in": "==", "not in": "!="}.get(self.operator, self.operator)
        return f"{left} {sign} {right[0]}"


@dataclass(frozen=True)
class Junction:
    word: Literal["and", "or"]
    parts: tuple[Condition, ...]

    def __str__(self) -> str:
        parts = (f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts)
        return f" {self.word} ".join(parts)


type Condition = Comparison | Junction


@lru_cache(maxsize=16)
def parse(criteria: tuple[str, ...]) -> Condition:
    """The condition that all the criteria hold."""
    parts = []
    for text in criteria:
        tokens = Tokens(text)
        parts.append(read(tokens))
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


def read(tokens: Tokens, word: Literal["and", "or"] = "or") -> Condition:
    parts: list[Condition] = []
    while not parts or tokens.accept(word, "|" if word == "or" else "&"):
        parts.append(read(tokens, "and") if word == "or" else _comparison(tokens))
    return Junction(word, tuple(parts)) if len(parts) > 1 else parts[0]


def compare(left: Expression, operator: str, *values: Value) -> Comparison:
    if left.steps and any(constant.kind != "number" for constant in values):
        raise StudyError(f"{left.label[:40]} is a number, so compare it with numbers")
    # A day that does not exist is refused only once it is used, so that stored studies open.
    is_label = values[0].kind == "text" and not re.match(r"\d{4}-\d\d-\d\d", values[0].text)
    if is_label and not operator.endswith("in"):
        raise StudyError(f"{operator} compares numbers, or dates such as '2024-12-31'")
    return Comparison(left.column, operator, values, (left,) if left.steps else ())


def _comparison(tokens: Tokens) -> Condition:
    if tokens.peek()[:2] == ("sign", "(") and tokens.encloses(*OPERATORS, skip=1):
        tokens.take()
        with tokens.nested():
            return read(tokens)
    left = arithmetic.read(tokens)
    operator = tokens.accept(*OPERATORS)
    operator = operator or tokens.fail("one of ==, !=, <, <=, >, >=, `in` and `not in`")
    if operator == "not":
        operator = f"not {tokens.expect('in')}"
    if operator.endswith("in"):
        return compare(left, operator, *tokens.sequence(lambda: value(tokens)))
    operator = {"=": "in", "==": "in", "!=": "not in"}.get(operator, operator)
    if _is_value(tokens):
        return compare(left, operator, value(tokens))
    if isinstance(right := arithmetic.operand(tokens), Constant):
        return compare(left, operator, Value(label(right.value), quoted=False))
    if operator.endswith("in") and not (left.steps or right.steps):
        raise StudyError(
            f"expected a number, or a label in 'quotes', but found {right.label[:40]!r}. "
            "Two columns are equal where a - b == 0"
        )
    return Comparison(left.column, operator, (), (left, right))


def _is_value(tokens: Tokens) -> bool:
    """Whether a lone constant comes next, whose spelling may matter."""
    signed = tokens.peek()[:2] in (("sign", "-"), ("sign", "+"))
    kind, text, _ = tokens.peek(signed)
    if kind == "number":
        return tokens.peek(signed + 1).text not in ("+", "-", "*", "/", "^", "**")
    return kind in ("text", "end") or (kind == "name" and text.lower() in ("true", "false"))


def value(tokens: Tokens) -> Value:
    """A number, a truth value, or a label in quotes."""
    if truth := tokens.accept("true", "false"):
        return Value(label(truth), quoted=False)
    if tokens.peek().kind == "text":
        return Value(label(tokens.take().text[1:-1]), quoted=True)
    if tokens.peek().kind == "name":
        tokens.fail("a number, or a label in 'quotes'")
    return Value(tokens.numeral(), quoted=False)

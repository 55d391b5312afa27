"""Arithmetic on columns, with a fixed list of functions.

sum     = product {("+" | "-") product}
product = signed {("*" | "/") signed}
signed  = ["+" | "-"] atom ["^" ["+" | "-"] atom]
atom    = number | column | "(" sum ")" | function "(" sum ")"
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedfit_common.errors import StudyError
from fedfit_common.labels import label
from fedfit_common.schema import Array
from fedfit_common.study.formulas.tokens import Tokens

MAX_STEPS = 100
MAX_POWER = 5

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
OPERATORS: dict[str, Callable[[Array, Array | float], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "into": lambda x, number: number / x,
}

type Step = tuple[str, float | Expression]
"""A key of FUNCTIONS, or a key of OPERATORS and its right-hand side."""


@dataclass(frozen=True)
class Expression:
    """A column, and what is done to it in turn."""

    label: str
    column: str
    steps: tuple[Step, ...] = ()

    @property
    def columns(self) -> list[str]:
        others = (c for _, by in self.steps if isinstance(by, Expression) for c in by.columns)
        return list(dict.fromkeys([self.column, *others]))

    def shifts(self, within: bool = False) -> bool:
        """Whether a sum or difference goes into a further step, as in log(x - c) or a/(b - c)."""
        inner = self.steps if within else self.steps[:-1]
        return any(name in "+-" and (name, by) != ("+", 1) for name, by in inner) or any(
            by.shifts(within or name not in "+-")
            for name, by in self.steps
            if isinstance(by, Expression)
        )

    def evaluate(self, read: Callable[[str], Array]) -> Array:
        """Not finite where it is undefined."""
        x = read(self.column)
        with np.errstate(all="ignore"):
            for name, by in self.steps:
                operand = by.evaluate(read) if isinstance(by, Expression) else by
                x = FUNCTIONS[name](x) if name in FUNCTIONS else OPERATORS[name](x, operand)
        return x


class Constant(NamedTuple):
    label: str
    value: float


type Operand = Expression | Constant


def read(tokens: Tokens) -> Expression:
    start = tokens.peek()
    if isinstance(found := operand(tokens), Constant):
        raise StudyError(f"{found.label[:40]} at character {start.position + 1} names no column")
    return found


def operand(tokens: Tokens, signs: tuple[str, str] = ("+", "-")) -> Operand:
    def part() -> Operand:
        return operand(tokens, ("*", "/")) if "+" in signs else _signed(tokens)

    value = part()
    while sign := tokens.accept(*signs):
        value = _apply(value, sign, part())
    return value


def column(tokens: Tokens) -> str:
    name = tokens.column()
    if tokens.accept("("):
        if name == "offset":
            raise StudyError("offset() is a term of its own, added with +")
        raise StudyError(
            f"{name[:40]}() is not allowed here; the functions are {', '.join(FUNCTIONS)} and, "
            "around a whole variable, I, C, factor, cut, poly, bs, ns, offset and site"
        )
    if not name:
        raise StudyError("a column name is empty")
    return name


def call(tokens: Tokens) -> Expression:
    """A column, or a function of some."""
    if not tokens.calls(*FUNCTIONS):
        name = column(tokens)
        return Expression(name, name)
    name, _ = tokens.take().text, tokens.take()
    with tokens.nested():
        inner = read(tokens)
    return _extend(inner, f"{name}({inner.label})", (name, 0))


def _signed(tokens: Tokens, raised: bool = True) -> Operand:
    negative = tokens.accept("-", "+") == "-"
    value = _atom(tokens)
    if raised and tokens.accept("^", "**"):
        power = _signed(tokens, raised=False)
        if not isinstance(power, Constant) or abs(power.value) > MAX_POWER:
            raise StudyError(f"a power is a number between -{MAX_POWER} and {MAX_POWER}")
        value = _apply(value, "^", power)
    return _apply(value, "*", Constant("", -1), f"-{value.label}") if negative else value


def _atom(tokens: Tokens) -> Operand:
    if tokens.peek().kind == "number":
        number = tokens.number()
        return Constant(label(number), number)
    if not tokens.accept("("):
        return call(tokens)
    with tokens.nested():
        inner = operand(tokens)
    text = f"({inner.label})"
    return inner._replace(label=text) if isinstance(inner, Constant) else _extend(inner, text)


def _apply(left: Operand, sign: str, right: Operand, text: str = "") -> Operand:
    text = text or f"{left.label}{sign}{right.label}"
    if isinstance(left, Expression):
        return _extend(left, text, (sign, right.value if isinstance(right, Constant) else right))
    if isinstance(right, Constant):
        with np.errstate(all="ignore"):
            number = float(OPERATORS[sign](np.array(left.value), right.value))
        if not math.isfinite(number):
            raise StudyError(f"{text[:40]} is infinite or undefined")
        return Constant(text, number)
    if sign == "-":
        return _extend(right, text, ("*", -1), ("+", left.value))
    return _extend(right, text, ("into" if sign == "/" else sign, left.value))


def _extend(value: Expression, text: str, *steps: Step) -> Expression:
    if len(value.steps) + len(steps) > MAX_STEPS:
        raise StudyError(f"a column is transformed more than {MAX_STEPS} times over")
    return Expression(text, value.column, (*value.steps, *steps))

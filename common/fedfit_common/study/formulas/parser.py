"""R's formula notation, with a fixed list of transforms.

formula     = variable "~" sum
sum         = summand {("+" | "-") summand}
summand     = "0" | "1" | "offset(" arithmetic ")" | product
product     = interaction {("*" | "/") interaction}
interaction = power {":" power}
power       = "(" sum ")" ["^" number] | "." ["^" number] | variable
variable    = column | function "(" arguments ")" | "I(" condition ")"
"""

from functools import lru_cache
from itertools import chain
from typing import Literal

from fedfit_common.errors import StudyError
from fedfit_common.labels import label
from fedfit_common.study.formulas import where
from fedfit_common.study.formulas.terms import FUNCTIONS, SITE, Basis, Formula, Step, Term, Variable
from fedfit_common.study.formulas.tokens import Tokens

MAX_TERMS = 100_000
MAX_ORDER = 6
MAX_STEPS = 6
MAX_POWER = 5
MAX_KNOTS = 50

_FACTORS = ("C", "factor", "as.factor")
_CALLS = ("I", "poly", "bs", "ns", *_FACTORS, "site")
_KNOWN = ", ".join([*FUNCTIONS, *_CALLS, "offset"])


@lru_cache(maxsize=16)
def parse(text: str, rest: tuple[str, ...] = ()) -> Formula:
    """`rest` holds the columns that `.` stands for."""
    return _Parser(text, rest).formula()


class _Parser:
    def __init__(self, text: str, rest: tuple[str, ...]) -> None:
        self.tokens = Tokens(text)
        self.rest = rest
        self.intercept, self.uses_rest = True, False
        self.factors: dict[str, str | None] = {}
        self.as_factor: dict[str, Variable] = {}
        self.offsets: dict[Variable, None] = {}
        self.named: dict[str, None] = {}
        self.work = 0

    def formula(self) -> Formula:
        response = self.variable()
        if response.basis or response == SITE or self.factors:
            raise StudyError("the response must be one number, as in y or log(y)")
        self.tokens.expect("~")
        terms = tuple(sorted(self.sum(), key=len))
        self.tokens.finish("+, -, *, / or :")
        if len(terms) > MAX_TERMS:
            raise StudyError(f"there are more than {MAX_TERMS:,} terms")
        if not (terms or self.intercept or self.uses_rest):
            raise StudyError("it has neither a term nor an intercept")
        named, offsets = tuple(self.named), tuple(self.offsets)
        formula = Formula(
            response, terms, self.intercept, self.factors, named, self.uses_rest, offsets
        )
        for variable in formula.parts[1:]:
            if variable.column == response.column:
                raise StudyError(f"the response {response.column!r} is also among the covariates")
            if not variable.condition and self.as_factor.get(variable.column, variable) != variable:
                raise StudyError(f"{variable.column!r} is a factor: write it in C() throughout")
        return formula

    def sum(self) -> list[Term]:
        terms: dict[frozenset[Variable], Term] = {}
        sign: str | None = "+"
        while sign:
            if sign == "+":  # as in a + -1
                sign = self.tokens.accept("-", "+") or sign
            if self.tokens.peek()[:2] in (("number", "0"), ("number", "1")):
                self.intercept = (self.tokens.take().text == "1") == (sign == "+")
            elif sign == "+" and self.calls("offset") and not self.tokens.depth:
                self.offset()
            else:
                for term in self.product():
                    if sign == "+":
                        terms.setdefault(frozenset(term), term)
                    else:
                        terms.pop(frozenset(term), None)
            sign = self.tokens.accept("+", "-")
        return list(terms.values())

    def product(self) -> list[Term]:
        terms = self.interaction()
        while sign := self.tokens.accept("*", "/"):
            others = self.interaction()
            if sign == "*":
                terms = [*terms, *others, *self.cross(terms, others)]
            else:  # nested within all that comes before
                terms = [*terms, *self.cross([tuple(chain.from_iterable(terms))], others)]
        return terms

    def interaction(self) -> list[Term]:
        terms = self.power()
        while self.tokens.accept(":"):
            terms = self.cross(terms, self.power())
        return terms

    def power(self) -> list[Term]:
        if self.tokens.accept("("):
            with self.tokens.nested():
                terms = self.sum()
        elif self.tokens.accept("."):
            self.uses_rest = True
            self.spend(len(self.rest))
            terms = [(Variable(column, column),) for column in self.rest]
        else:
            variable = self.variable()
            if self.tokens.accept("^", "**"):
                raise StudyError(f"write a power as I({variable.label}^2)")
            return [(variable,)]
        crossed = terms
        if self.tokens.accept("^", "**"):
            for _ in range(self.count("the order of an interaction", MAX_ORDER) - 1):
                crossed = self.cross(crossed, terms)
        return crossed

    def cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        self.spend(len(left) * len(right))
        terms: dict[frozenset[Variable], Term] = {}
        for term in (tuple(dict.fromkeys(a + b)) for a in left for b in right):
            if len(term) > MAX_ORDER:
                raise StudyError(f"an interaction has more than {MAX_ORDER} variables")
            terms.setdefault(frozenset(term), term)
        return list(terms.values())

    def spend(self, terms: int) -> None:
        """Refuse before the work is done."""
        self.work += terms
        if self.work > 3 * MAX_TERMS:
            raise StudyError(f"it expands to more than {MAX_TERMS:,} terms")

    def variable(self) -> Variable:
        if not self.calls(*_CALLS):
            return self.operand()
        name, _ = self.tokens.take().text, self.tokens.take()
        with self.tokens.nested():
            if name == "site":
                return SITE
            if name in _FACTORS:
                return self.factor(name)
            if name == "I" and self.tokens.encloses(*where.OPERATORS):
                return self.indicator()
            inner = self.arithmetic()
            if name == "I":
                return Variable(f"I({inner.label})", inner.column, inner.steps)
            self.tokens.expect(",")
            if name == "poly":
                self.keyword("degree")
                basis = Basis("poly", self.count("the degree", MAX_POWER))
            else:
                basis = self.spline("bs" if name == "bs" else "ns")
            return Variable(f"{name}({inner.label})", inner.column, inner.steps, basis)

    def calls(self, *names: str) -> bool:
        kind, text, _ = self.tokens.peek()
        return kind == "name" and text in names and self.tokens.peek(1)[:2] == ("sign", "(")

    def keyword(self, name: str) -> None:
        if self.tokens.accept(name):
            self.tokens.expect("=")

    def count(self, what: str, most: int) -> int:
        number = self.tokens.number()
        if number not in range(1, most + 1):
            raise StudyError(f"{what} must be a whole number from 1 to {most}")
        return int(number)

    def column(self) -> str:
        column = self.tokens.column()
        if self.tokens.accept("("):
            if column == "offset":
                raise StudyError("offset() is a term of its own, added with +")
            raise StudyError(f"{column[:40]}() is not allowed here; the functions are {_KNOWN}")
        if not column:
            raise StudyError("a column name is empty")
        self.named[column] = None
        return column

    def offset(self) -> None:
        self.tokens.take(), self.tokens.take()
        with self.tokens.nested():
            inner = self.variable() if self.calls("I") else self.arithmetic()
        self.offsets[inner] = None

    def indicator(self) -> Variable:
        condition = where.read(self.tokens)
        column, *others = {comparison.column for comparison in where.comparisons(condition)}
        if others:
            raise StudyError(
                "a condition in I() is about one column; join two as I(a > 1):I(b > 1)"
            )
        self.named[column] = None
        return Variable(f"I({condition})", column, condition=condition)

    def factor(self, function: str) -> Variable:
        column = self.column()
        chosen = self.factors.setdefault(column, None)
        if self.tokens.accept(","):
            self.keyword("ref")
            self.factors[column] = where.value(self.tokens).text
            if chosen not in (None, self.factors[column]):
                raise StudyError(f"{column!r} has two reference levels")
        return self.as_factor.setdefault(column, Variable(f"{function}({column})", column))

    def spline(self, kind: Literal["bs", "ns"]) -> Basis:
        if not self.tokens.accept("knots"):
            self.tokens.fail("declared knots, as in knots=[30, 50, 70]")
        self.tokens.expect("=")
        knots, degree = self.tokens.sequence(self.tokens.number), 3
        if kind == "bs" and self.tokens.accept(","):
            self.keyword("degree")
            degree = self.count("the degree", MAX_POWER)
        if not 2 <= len(knots) <= MAX_KNOTS or list(knots) != sorted(set(knots)):
            raise StudyError(f"a spline needs 2 to {MAX_KNOTS} ascending knots, boundary included")
        return Basis(kind, degree, knots)

    def arithmetic(self) -> Variable:
        """One column and constants. With the column first, precedence is left to right."""
        if self.tokens.accept("("):
            with self.tokens.nested():
                inner = self.arithmetic()
            value = Variable(f"({inner.label})", inner.column, inner.steps)
        else:
            value = self.operand()
        if self.tokens.accept("^", "**"):
            value = self.apply(value, "^")
            if abs(value.steps[-1][1]) > MAX_POWER:
                raise StudyError(f"a power lies between -{MAX_POWER} and {MAX_POWER}")
        for signs in ("*", "/"), ("+", "-"):
            while sign := self.tokens.accept(*signs):
                value = self.apply(value, sign)
        return value

    def apply(self, value: Variable, sign: str) -> Variable:
        number = self.tokens.number()
        return _extend(value, f"{value.label}{sign}{label(number)}", (sign, number))

    def operand(self) -> Variable:
        if not self.calls(*FUNCTIONS):
            column = self.column()
            return Variable(column, column)
        name, _ = self.tokens.take().text, self.tokens.take()
        with self.tokens.nested():
            inner = self.arithmetic()
        return _extend(inner, f"{name}({inner.label})", (name, 0))


def _extend(value: Variable, text: str, step: Step) -> Variable:
    if len(value.steps) == MAX_STEPS:
        raise StudyError(f"a column is transformed more than {MAX_STEPS} times over")
    return Variable(text, value.column, (*value.steps, step))

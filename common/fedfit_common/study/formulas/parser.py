"""R's formula notation, with a fixed list of transforms.

formula     = (variable | "Surv(" [time ","] time "," status ")") "~" sum
sum         = summand {("+" | "-") summand}
summand     = "0" | "1" | "offset(" arithmetic ")" | "(1 |" group ")" | "strata(" list ")" | product
group       = "site()" | ["site():"] column
product     = interaction {("*" | "/") interaction}
interaction = power {":" power}
power       = "(" sum ")" ["^" number] | "." ["^" number] | variable
variable    = column | function "(" arguments ")" | "I(" condition ")"
"""

import re
from functools import lru_cache
from itertools import chain, pairwise
from typing import Literal

from fedfit_common.errors import StudyError
from fedfit_common.study.formulas import arithmetic, where
from fedfit_common.study.formulas.arithmetic import MAX_POWER, Expression
from fedfit_common.study.formulas.terms import SITE, Basis, Formula, Grouping, Term, Variable
from fedfit_common.study.formulas.tokens import Tokens

MAX_TERMS = 100_000
MAX_ORDER = 6
MAX_KNOTS = 50
MAX_DF = 10

_FACTORS = ("C", "factor", "as.factor")
_CALLS = ("I", "poly", "bs", "ns", "cut", *_FACTORS, "site")

_ONE_INTERCEPT = (
    "a formula takes one random intercept, added as (1 | site()), (1 | ward) or "
    "(1 | site():ward), and no random slope"
)


@lru_cache(maxsize=16)
def parse(text: str, rest: tuple[str, ...] = ()) -> Formula:
    """`rest` holds the columns that `.` stands for."""
    return _Parser(text, rest).formula()


def is_surv(text: str) -> bool:
    """Whether its response is a time to an event, be the rest valid or not."""
    return bool(re.match(r"\s*Surv\s*\(", text))


class _Parser:
    def __init__(self, text: str, rest: tuple[str, ...]) -> None:
        self.tokens = Tokens(text)
        self.rest = rest
        self.intercept, self.uses_rest = True, False
        self.factors: dict[str, str | None] = {}
        self.as_factor: dict[str, Variable] = {}
        self.offsets: dict[Variable, None] = {}
        self.random: Grouping | None = None
        self.times: list[Variable] = []
        self.strata: dict[Variable, None] = {}
        self.work = 0

    def formula(self) -> Formula:
        response = self.surv() if self.tokens.calls("Surv") else self.variable()
        if response.basis or response.bands[2:] or response == SITE or self.factors:
            raise StudyError("the response must be one number, as in y or log(y)")
        self.tokens.expect("~")
        terms = tuple(sorted(self.sum(), key=len))
        self.tokens.finish("+, -, *, / or :")
        if len(terms) > MAX_TERMS:
            raise StudyError(f"there are more than {MAX_TERMS:,} terms")
        if not (terms or self.intercept or self.uses_rest):
            raise StudyError("it has neither a term nor an intercept")
        named, offsets = tuple(self.tokens.named), tuple(self.offsets)
        formula = Formula(
            response,
            terms,
            self.intercept,
            self.factors,
            named,
            self.uses_rest,
            offsets,
            random=self.random,
            times=tuple(self.times),
            strata=tuple(self.strata),
        )
        if self.random and self.random.column in response.columns:
            raise StudyError(f"the response cannot also be the groups of {self.random}")
        if self.random and self.times:
            raise StudyError("a Cox model takes no random intercept; use strata() or `cluster`")
        if self.times and self.times[-1] in (*formula.variables, *formula.strata):
            raise StudyError(f"the time {self.times[-1].label!r} is also among the covariates")
        labelled, unknotted = dict[str, Variable](), formula.unknotted
        for variable in formula.parts[1 + len(self.times) :]:
            if len(response.columns) == 1 and response.column in variable.columns:
                raise StudyError(f"the response {response.column!r} is also among the covariates")
            for column in () if variable.condition else variable.columns:
                if self.as_factor.get(column, variable) != variable:
                    raise StudyError(f"{column!r} is a factor: write it in C() throughout")
            unique = variable.bands or variable.label in unknotted
            if unique and labelled.setdefault(variable.label, variable) != variable:
                raise StudyError(f"{variable.label} needs the same points or df throughout")
        return formula

    def sum(self) -> list[Term]:
        terms: dict[frozenset[Variable], Term] = {}
        sign: str | None = "+"
        while sign:
            if sign == "+":  # as in a + -1
                sign = self.tokens.accept("-", "+") or sign
            if self.tokens.peek()[:2] in (("number", "0"), ("number", "1")):
                self.intercept = (self.tokens.take().text == "1") == (sign == "+")
            elif sign == "+" and self.tokens.calls("offset") and not self.tokens.depth:
                self.offset()
            elif sign == "+" and self.tokens.begins("(", "1", "|") and not self.tokens.depth:
                self.grouping()
            elif sign == "+" and self.tokens.calls("strata") and not self.tokens.depth:
                self.stratify()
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
                if self.tokens.accept("|"):
                    raise StudyError(_ONE_INTERCEPT)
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
        if not self.tokens.calls(*_CALLS):
            return _variable(arithmetic.call(self.tokens))
        name, _ = self.tokens.take().text, self.tokens.take()
        with self.tokens.nested():
            if name == "site":
                return SITE
            if name in _FACTORS:
                return self.factor(name)
            if name == "I" and self.tokens.encloses(*where.OPERATORS):
                return self.indicator()
            inner = arithmetic.read(self.tokens)
            if name == "I":
                return Variable(f"I({inner.label})", inner.column, inner.steps)
            self.tokens.expect(",")
            if name == "cut":
                return self.cut(inner)
            if name == "poly":
                self.keyword("degree")
                basis = Basis("poly", self.count("the degree", MAX_POWER))
            else:
                basis = self.spline("bs" if name == "bs" else "ns")
            return Variable(f"{name}({inner.label})", inner.column, inner.steps, basis)

    def keyword(self, name: str) -> None:
        if self.tokens.accept(name):
            self.tokens.expect("=")

    def count(self, what: str, most: int) -> int:
        number = self.tokens.number()
        if number not in range(1, most + 1):
            raise StudyError(f"{what} must be a whole number from 1 to {most}")
        return int(number)

    def offset(self) -> None:
        self.tokens.take(), self.tokens.take()
        with self.tokens.nested():
            derived = self.tokens.calls("I")
            inner = self.variable() if derived else _variable(arithmetic.read(self.tokens))
        self.offsets[inner] = None

    def grouping(self) -> None:
        self.tokens.take(), self.tokens.take(), self.tokens.take()
        parts: list[str] = []
        with self.tokens.nested():
            while not parts or self.tokens.accept(":"):
                is_site = self.tokens.calls("site")
                parts.append(self.variable().column if is_site else arithmetic.column(self.tokens))
            column, *others = {*parts} - {SITE.column} or {SITE.column}
            if self.random or others or self.tokens.accept("/"):
                raise StudyError(_ONE_INTERCEPT)
        self.random = Grouping(column, SITE.column in parts)

    def surv(self) -> Variable:
        """Returns the status, which may be a condition."""
        self.tokens.take(), self.tokens.take()
        with self.tokens.nested():
            while self.tokens.more_arguments() and len(self.times) < 2:
                derived = self.tokens.calls("I")
                time = self.variable() if derived else _variable(arithmetic.read(self.tokens))
                self.times.append(time)
                self.tokens.expect(",")
            if not self.times or self.tokens.more_arguments():
                raise StudyError("write Surv(time, status), or Surv(start, stop, status)")
            compared = not self.tokens.calls("I") and self.tokens.encloses(*where.OPERATORS)
            return self.indicator() if compared else self.variable()

    def stratify(self) -> None:
        if not self.times:
            raise StudyError("strata() needs a response such as Surv(time, status)")
        self.tokens.take(), self.tokens.take()
        with self.tokens.nested():
            while True:
                variable = self.variable()
                if not variable.groups:
                    raise StudyError("strata() takes columns, cut(), conditions in I() and site()")
                if variable != SITE and not variable.condition:
                    self.factors.setdefault(variable.column, None)
                self.strata[variable] = None
                if not self.tokens.accept(","):
                    break

    def indicator(self) -> Variable:
        condition = where.read(self.tokens)
        column = next(where.comparisons(condition)).column
        return Variable(f"I({condition})", column, condition=condition)

    def cut(self, inner: Expression) -> Variable:
        """As in R a band holds its upper end, unless right=FALSE. The outer two have no limit."""
        self.keyword("breaks")
        points, right = self.tokens.sequence(lambda: where.value(self.tokens)), True
        if self.tokens.accept(","):
            self.tokens.expect("right"), self.tokens.expect("=")
            right = self.tokens.expect("true", "false") == "true"
        above = tuple(where.compare(inner, ">" if right else ">=", point) for point in points)
        if len(kinds := {point.kind for point in points}) > 1 or "text" in kinds:
            raise StudyError("the points of cut() are all numbers, or all dates that exist")
        order = [p.period[0].timestamp() if p.period else float(p.text) for p in points]
        if len(points) > MAX_KNOTS or order != sorted(set(order)):
            raise StudyError(f"cut() needs up to {MAX_KNOTS} ascending points, as in [40, 65]")
        ends = pairwise(["-Inf", *(point.text for point in points), "Inf"])
        bands = tuple(f"({low},{high}]" if right else f"[{low},{high})" for low, high in ends)
        condition = where.Junction("and", above)
        return Variable(f"cut({inner.label})", inner.column, condition=condition, bands=bands)

    def factor(self, function: str) -> Variable:
        column = arithmetic.column(self.tokens)
        chosen = self.factors.setdefault(column, None)
        if self.tokens.accept(","):
            self.keyword("ref")
            self.factors[column] = where.value(self.tokens).text
            if chosen not in (None, self.factors[column]):
                raise StudyError(f"{column!r} has two reference levels")
        return self.as_factor.setdefault(column, Variable(f"{function}({column})", column))

    def spline(self, kind: Literal["bs", "ns"]) -> Basis:
        if not self.tokens.accept("knots"):
            if kind == "bs" or self.tokens.peek().kind not in ("name", "number"):
                self.tokens.fail("knots, as in knots=[30, 50, 70]" + ", or df=4" * (kind == "ns"))
            self.keyword("df")
            return Basis(kind, df=self.count("df", MAX_DF))
        self.tokens.expect("=")
        knots, degree = self.tokens.sequence(self.tokens.number), 3
        if kind == "bs" and self.tokens.accept(","):
            self.keyword("degree")
            degree = self.count("the degree", MAX_POWER)
        if not 2 <= len(knots) <= MAX_KNOTS or list(knots) != sorted(set(knots)):
            raise StudyError(f"a spline needs 2 to {MAX_KNOTS} ascending knots, boundary included")
        return Basis(kind, degree, knots)


def _variable(expression: Expression) -> Variable:
    return Variable(expression.label, expression.column, expression.steps)

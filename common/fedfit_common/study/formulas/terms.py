"""What a formula is parsed into."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedfit_common.schema import Array
from fedfit_common.study.formulas.arithmetic import Expression
from fedfit_common.study.formulas.where import Condition, comparisons


@dataclass(frozen=True)
class Basis:
    """Several columns from one: raw powers, or a spline."""

    kind: Literal["poly", "bs", "ns"]
    degree: int = 3
    knots: tuple[float, ...] = ()
    """Ascending. The first and last are the boundary."""
    df: int = 0
    """In place of knots: the columns of a natural spline whose knots the plan holds."""

    @property
    def width(self) -> int:
        if self.kind == "ns":
            return self.df or len(self.knots) - 1
        return self.degree + len(self.knots[1:-1])

    def expand(self, x: Array) -> list[Array]:
        if self.kind == "poly":
            return [x**power for power in range(1, self.degree + 1)]
        return self._natural(x) if self.kind == "ns" else self._b_spline(x)

    def _natural(self, x: Array) -> list[Array]:
        """The restricted cubic spline: x itself, and terms that are linear past the boundary."""
        *inner, before, last = self.knots

        def cube(knot: float) -> Array:
            rise = np.maximum(x - knot, 0) ** 3 - np.maximum(x - last, 0) ** 3
            return np.asarray(rise / (last - knot))

        scale = (last - self.knots[0]) ** 2
        return [x, *((cube(knot) - cube(before)) * (last - knot) / scale for knot in inner)]

    def _b_spline(self, x: Array) -> list[Array]:
        """Without the first B-spline, which the intercept stands for. The end pieces extend."""
        from scipy.interpolate import BSpline  # slow to import

        knots = np.pad(self.knots, self.degree, mode="edge")
        return list(BSpline(knots, np.eye(self.width + 1)[:, 1:], self.degree)(x).T)


@dataclass(frozen=True)
class Variable(Expression):
    """A column, as it is or derived from several."""

    basis: Basis | None = None
    condition: Condition | None = None
    """Makes it an indicator: 1 where a row meets this, and else 0."""
    bands: tuple[str, ...] = ()
    """The levels of cut(). A row's is the number of the condition's comparisons that it meets."""

    @property
    def columns(self) -> list[str]:
        if self.condition is None:
            return super().columns
        return list(dict.fromkeys(c for one in comparisons(self.condition) for c in one.columns))

    @property
    def transformed(self) -> bool:
        return bool(self.steps or self.basis or self.condition)

    @property
    def groups(self) -> bool:
        """Whether its values can be read as labels."""
        return not (self.steps or self.basis)

    @property
    def names(self) -> list[str]:
        if self.basis is None:
            return [self.label]
        return [f"{self.label}[{index + 1}]" for index in range(self.basis.width)]


SITE = Variable("site", "")
"""The factor whose levels are the sites. No column has an empty name."""

type Term = tuple[Variable, ...]
"""The product of its variables."""


@dataclass(frozen=True)
class Grouping:
    """Of clusters or of a random intercept: a column's labels, or the sites."""

    column: str
    nested: bool
    """Whether a label means another group at each site."""

    def __str__(self) -> str:
        return f"(1 | {':'.join(filter(None, ['site()' * self.nested, self.column]))})"


@dataclass(frozen=True)
class Formula:
    response: Variable
    terms: tuple[Term, ...]
    """Main effects first, then interactions by their order."""
    intercept: bool
    factors: dict[str, str | None]
    """The columns inside C(), each with its reference level if one was chosen."""
    named: tuple[str, ...]
    """Every column that the text spells out, even to remove it."""
    uses_rest: bool
    offsets: tuple[Variable, ...]
    """Their sum is a term whose coefficient is 1."""
    random: Grouping | None = None
    times: tuple[Variable, ...] = ()
    """Of Surv(): the stop, or the start and the stop. The response is then the status."""
    strata: tuple[Variable, ...] = ()
    """Each combination of their levels has a baseline hazard. `SITE` may be among them."""

    @property
    def variables(self) -> list[Variable]:
        """The covariates, each once."""
        return list(dict.fromkeys(variable for term in self.terms for variable in term))

    @property
    def parts(self) -> list[Variable]:
        """All that is read from a row: the response, any times, and the right-hand side."""
        parts = self.response, *self.times, *self.variables, *self.offsets, *self.strata
        return [variable for variable in parts if variable != SITE]

    @property
    def unknotted(self) -> dict[str, Variable]:
        """By label, the splines whose knots are to be found from the data."""
        return {v.label: v for v in self.variables if v.basis and v.basis.df}

    @property
    def indicators(self) -> list[Variable]:
        """The variables that comparisons derive, in I() or cut() and on either side."""
        return [variable for variable in self.parts if variable.condition]

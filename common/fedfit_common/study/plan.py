"""A study made exact: all that a site needs to build the same columns as every other."""

import itertools
import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from fedfit_common.schema import Array, Schema
from fedfit_common.structures import structure_of
from fedfit_common.study.definition import Column, Columns, Study
from fedfit_common.study.formulas import coding
from fedfit_common.study.formulas.terms import SITE, Basis, Variable

MAX_LEVELS = 2000
MAX_MATRIX_CELLS = 1_000_000

Levels = dict[Column, Annotated[tuple[str, ...], Field(max_length=MAX_LEVELS)]]


class Plan(Schema):
    """Terms are derived from the study, so what a steward approved is what runs."""

    study: Study
    rest: Columns = Field((), description="The columns that `.` stands for.")
    levels: Levels = Field({}, description="Of each factor, or of a matrix's rows.")
    spelt: Columns = Field(
        (), description="The factors in which 042 is not the level 42. Others go by the number."
    )
    fills: dict[Column, float] = Field({}, description="What gaps take, in the column's units.")
    mean_weight: float = Field(1, gt=0, description="Sampling weights are divided by it.")
    knots: dict[str, tuple[float, ...]] = Field({}, description="Of each ns() that gives `df`.")
    sites: tuple[str, ...] = Field((), description="The levels of `site()`.")
    features: tuple[str, ...] = Field((), description="The names of a ready array's columns.")

    @model_validator(mode="after")
    def _makes_a_design(self) -> Self:
        study = self.study
        study.check_bounds(self.rest)
        roles = study.roles(self.rest)
        if study.matrix:
            cells = len(self.levels.get(study.matrix.rows, ())) * len(study.matrix.columns)
            if cells > MAX_MATRIX_CELLS:
                raise ValueError(f"a matrix has at most {MAX_MATRIX_CELLS:,} cells")
        if (
            roles.factors - self.levels.keys()
            or {*roles.numbers, *study.bounds} & self.levels.keys()
        ):
            raise ValueError("levels are needed for the factors, and for no number")
        if roles.outcome and len(self.levels[roles.outcome]) != 2:
            raise ValueError("a binary response has two levels")
        if self.fills and not study.fills_gaps:
            raise ValueError("the study fills no gaps")
        formula = study.terms(self.rest)
        for label, spline in (formula.unknotted if formula else {}).items():
            knots = list(self.knots.get(label, ()))
            if len(knots) != len(spline.names) + 1 or knots != sorted(set(knots)):
                raise ValueError(f"{label} needs df + 1 ascending knots")
        self.groups()
        return self

    @property
    def columns(self) -> list[str]:
        """Every column of the data set that the plan reads."""
        return self.study.touches(self.rest)

    @property
    def response(self) -> str:
        if formula := self.study.terms():
            return formula.response.label
        return self.study.matrix.response if self.study.matrix else "y"

    @property
    def event(self) -> str | None:
        """The label that counts as 1, if the response is one of two."""
        return self.levels[outcome][1] if (outcome := self.study.outcome) else None

    @property
    def axes(self) -> tuple[list[str], list[str]] | None:
        """The labels of a [matrix] study's rows and columns."""
        matrix = self.study.matrix
        return (list(self.levels[matrix.rows]), list(matrix.columns)) if matrix else None

    def strata(self) -> dict[Variable, tuple[str, ...]]:
        """The levels of each but `site()`. Strata's codes count through them, the last fastest."""
        formula = self.study.terms()
        variables = [v for v in (formula.strata if formula else ()) if v != SITE]
        return {
            v: v.bands or ("no", "yes") if v.condition else self.levels[v.column] for v in variables
        }

    @property
    def stratum_count(self) -> int:
        return math.prod(map(len, self.strata().values()))

    def stratum(self, code: int) -> str:
        """Its name."""
        names = []
        for variable, levels in reversed(self.strata().items()):
            code, level = divmod(code, len(levels))
            names.append(f"{variable.label}={levels[level]}")
        return ", ".join(reversed(names))

    def terms(self) -> list[list[coding.Coded]]:
        formula, levels = self.study.terms(self.rest), {**self.levels, SITE.column: self.sites}
        return coding.code(formula, levels, self.study.absorbs_constant) if formula else []

    def names(self, shape: tuple[int, ...]) -> list[str]:
        """A name for each design column, matrices in row-major order. No intercept."""
        if self.study.formula is not None:
            return [name for names in coding.names(self.terms()).values() for name in names]
        if self.axes:
            return [f"{column}[{row}]" for row, column in itertools.product(*self.axes)]
        return list(self.features) or structure_of(shape).names()

    def groups(self) -> dict[str, list[int]]:
        """The design columns of each formula term, for joint tests."""
        index = itertools.count()
        named = coding.names(self.terms())
        return {term: [next(index) for _ in names] for term, names in named.items() if names}

    def basis(self, variable: Variable) -> Basis | None:
        """With its knots, wherever they come from."""
        basis = variable.basis
        return Basis("ns", knots=self.knots[variable.label]) if basis and basis.df else basis

    def scale(self, column: str, values: Array) -> Array:
        """Map the column's bounds, if it has any, to [0, 1]. Nothing is clipped."""
        if column not in self.study.bounds:
            return values
        low, high = self.study.bounds[column]
        return (values - low) / (high - low)

    def unscale(self, fitted: Array) -> Array:
        """Fitted values in the response's own units."""
        low, high = self.study.bounds.get(self.response, (0, 1))
        return low + (high - low) * fitted

"""What a study needs of each column. Only here does a formula differ from a [matrix] in that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from fedfit_common.study.formulas.terms import Formula, Variable
from fedfit_common.study.formulas.where import Condition


@dataclass(frozen=True)
class Roles:
    """Without a model there are only `variables`, and each may hold anything."""

    variables: Sequence[str]
    """The columns whose values enter the model, the response first."""
    numbers: set[str] = field(default_factory=set)
    """Those that must hold numbers."""
    compared: set[str] = field(default_factory=set)
    """Those that enter through indicators alone."""
    scalable: set[str] = field(default_factory=set)
    """Those that may have bounds."""
    fillable: Sequence[str] = ()
    """Those whose gaps may take a mean, if they hold numbers."""
    factors: Sequence[str] = ()
    """The columns that have levels, whatever they hold."""
    keys: Sequence[str] = ()
    """The columns that name an observation of several rows, or a group. They list no levels."""
    conditions: Sequence[Condition] = ()
    """Of the indicators."""
    outcome: str | None = None
    """A response that is one of two labels. It is among the factors."""
    observed: set[str] = field(default_factory=set)
    """The columns that only a fit needs, and a prediction does without."""
    weights: Sequence[str] = ()
    """Any column of sampling weights."""

    @classmethod
    def of_formula(
        cls, formula: Formula, outcome: str | None, group: str | None, weights: str | None
    ) -> Self:
        parts, factors = formula.parts, {*formula.factors, outcome}
        variables = _columns(parts)
        transformed = [*(variable for variable in parts if variable.transformed), *formula.offsets]
        response = formula.response, *formula.times
        unfilled = {*_columns([*response, *formula.offsets, *formula.indicators]), weights}
        return cls(
            variables,
            numbers={*_columns(v for v in (*response, *transformed) if not v.condition)} - factors,
            compared={*variables} - {*_columns(v for v in parts if not v.condition)},
            scalable={*variables} - {*_columns([*transformed, *formula.times])} - factors,
            fillable=[c for c in variables if c not in unfilled and c not in factors],
            factors=[column for column in variables if column in factors],
            keys=[group] if group else [],
            conditions=[v.condition for v in parts if v.condition],
            outcome=outcome,
            weights=[weights] if weights else [],
            observed={*_columns(response), *filter(None, [group, weights])}
            - {*_columns(parts[len(response) :])},
        )

    @classmethod
    def of_matrix(cls, variables: Sequence[str], rows: str, keys: Sequence[str]) -> Self:
        """The response may be filled too, as it is itself a mean of rows."""
        numbers, response = set(variables), {variables[0]}
        return cls(variables, numbers, set(), numbers, variables, [rows], keys, observed=response)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.variables, *self.factors, *self.keys, *self.weights]))


def _columns(variables: Iterable[Variable]) -> list[str]:
    return list(dict.fromkeys(column for variable in variables for column in variable.columns))

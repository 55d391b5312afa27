"""Which design columns a formula's terms become, once the factors' levels are known."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedfit_common.errors import StudyError
from fedfit_common.labels import finder, listing
from fedfit_common.study.formulas.terms import Formula, Variable

MAX_WIDTH = 100_000


@dataclass(frozen=True)
class Coded:
    """A variable within one term."""

    variable: Variable
    names: list[str]
    levels: list[int] | None = None
    """For a factor, the level that each name is the dummy of."""
    reference: int | None = None
    """The level that has no dummy, if one has none."""


def code(
    formula: Formula, levels: Mapping[str, Sequence[str]], intercept: bool
) -> list[list[Coded]]:
    """For each term, its variables. The term's columns are their products, the last fastest.

    A factor loses its reference level if earlier terms span the rest of its term.
    """
    spanned: set[frozenset[Variable]] = {frozenset()} if intercept else set()
    terms, width = [], 0
    for term in formula.terms:
        factors = [v for v in term if v.bands or (v.column in levels and not v.condition)]
        coded = [
            _factor(v, v.bands or levels[v.column], formula, frozenset(term) - {v} in spanned)
            if v in factors
            else Coded(v, v.names)
            for v in term
        ]
        for size in range(len(factors) + 1):
            spanned.update(
                frozenset(term) - {*out} for out in itertools.combinations(factors, size)
            )
        terms.append(coded)
        width += math.prod(len(part.names) for part in coded)
        if width > MAX_WIDTH:
            raise StudyError(f"the formula makes more than {MAX_WIDTH:,} columns")
    return terms


def _factor(variable: Variable, levels: Sequence[str], formula: Formula, contrast: bool) -> Coded:
    reference = None if variable.bands else formula.factors.get(variable.column)
    first = 0 if reference is None else finder(levels)(reference)
    if first < 0:
        raise StudyError(
            f"the reference level {reference!r} of {variable.column!r} is not among the levels "
            f"of the rows in use: {listing(levels)}"
        )
    kept = list(range(len(levels)))
    if contrast and levels:
        kept.remove(first)
    mark = "T." if contrast else ""
    return Coded(
        variable,
        [f"{variable.label}[{mark}{levels[index]}]" for index in kept],
        kept,
        first if contrast else None,
    )


def names(terms: list[list[Coded]]) -> dict[str, list[str]]:
    """For each term, the names of its columns."""
    named = [
        (
            ":".join(part.variable.label for part in term),
            [":".join(parts) for parts in itertools.product(*(part.names for part in term))],
        )
        for term in terms
    ]
    counts = Counter(["Intercept", *(name for _, columns in named for name in columns)])
    if doubled := [name for name, count in counts.items() if count > 1]:
        raise StudyError(f"two coefficients would be named {doubled[0]!r}")
    return dict(named)

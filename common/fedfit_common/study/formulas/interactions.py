"""The cells of an interaction that no fitted row was in, about which a model knows nothing.

The squares of a term's columns add up over rows like counts. So the means that a fit has asked for
anyway show which cells are empty, and a new row's own squares show which cell it is in.
"""

import math
from collections.abc import Collection, Iterator
from typing import Self

import numpy as np

from fedfit_common.schema import Array, Indices, Schema
from fedfit_common.study.formulas.coding import Coded
from fedfit_common.study.formulas.terms import Variable

_ROUNDING = 1e-10


class EmptyCells(Schema):
    cells: dict[str, Indices]
    """For each interaction that has some, their places among its cells."""
    binary: tuple[str, ...] = ()
    """The numbers that were all 0 or 1, and so count as factors."""

    @classmethod
    def of(
        cls, terms: list[list[Coded]], intercept: bool, means: Array, squares: Array, strict: bool
    ) -> Self | None:
        """Unless `strict`, as under a penalty, products of mere numbers are not looked at."""
        if all(len(term) == 1 for term in terms):
            return None
        binary = tuple(
            term[0].variable.label
            for term, columns in _placed(terms)
            if len(term) == 1 == len(term[0].names) and term[0].levels is None and strict
            if math.isclose(means[columns][0], squares[columns][0], rel_tol=_ROUNDING)
        )
        cells = {
            name: empty
            for name, term, table in _tables(terms, intercept, binary, squares[None])
            if strict or any(part.levels is not None for part in term)
            if len(empty := np.flatnonzero(~_filled(table)))
        }
        return cls(cells=cells, binary=binary) if cells else None

    def rows_in(
        self, terms: list[list[Coded]], intercept: bool, x: Array
    ) -> Iterator[tuple[str, np.ndarray]]:
        """For each interaction, the rows of x that are in one of its empty cells."""
        for name, _, table in _tables(terms, intercept, self.binary, x * x):
            if name in self.cells:
                yield name, _filled(table)[:, self.cells[name]].any(axis=1)


def _filled(table: Array) -> np.ndarray:
    sizes = np.abs(table.reshape(len(table), -1))
    return np.asarray(sizes > _ROUNDING * sizes.max(axis=1, keepdims=True))


def _placed(terms: list[list[Coded]]) -> Iterator[tuple[list[Coded], slice]]:
    start = 0
    for term in terms:
        yield term, slice(start, start := start + math.prod(len(part.names) for part in term))


def _tables(
    terms: list[list[Coded]], intercept: bool, binary: Collection[str], squares: Array
) -> Iterator[tuple[str, list[Coded], Array]]:
    """For each interaction, the squares with an axis for each variable, after that of the rows.

    A reference level has no column, and is what the others leave of the margin.
    """
    known: dict[frozenset[Variable], tuple[list[Variable], Array]] = {}

    def learn(variables: list[Variable], table: Array, factors: set[Variable]) -> None:
        if frozenset(variables) not in known:
            known[frozenset(variables)] = variables, table
            for axis, variable in enumerate(variables, 1):
                if variable in factors:
                    learn([v for v in variables if v != variable], table.sum(axis), factors)

    if intercept:
        learn([], np.ones(len(squares)), set())
    crossed = {part.variable for term in terms if len(term) > 1 for part in term}
    for term, columns in _placed(terms):
        variables = [part.variable for part in term]
        factors = {part.variable for part in term if part.levels is not None}
        if crossed.isdisjoint(variables) and (intercept or not factors):
            continue
        table = squares[:, columns].reshape(len(squares), *(len(part.names) for part in term))
        margins = {}
        for axis, part in enumerate(term, 1):
            others = [variable for variable in variables if variable != part.variable]
            is_binary = part.variable.condition or part.variable.label in binary
            place = 0 if is_binary and part.levels is None else part.reference
            if place is not None and frozenset(others) in known:
                order, margin = known[frozenset(others)]
                margins[axis] = place, margin.transpose(0, *(1 + order.index(v) for v in others))
                table = np.insert(table, place, 0, axis)
        if any(m.shape != table.shape[:a] + table.shape[a + 1 :] for a, (_, m) in margins.items()):
            continue  # a margin lacks the zeros of a number that is 0 or 1
        for axis, (place, margin) in margins.items():
            np.moveaxis(table, axis, 0)[place] += margin - table.sum(axis)
        learn(variables, table, factors | {variables[axis - 1] for axis in margins})
        if len(term) > 1 and table.size:
            yield ":".join(variable.label for variable in variables), term, table

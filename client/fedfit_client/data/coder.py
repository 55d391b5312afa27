"""One chunk of a table as rows of a design. Fitting and prediction both come through here."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from fedfit_client.data import cells, criteria
from fedfit_client.data.chunk import Chunk, span
from fedfit_common.errors import DataError
from fedfit_common.labels import finder, listing
from fedfit_common.schema import Array, Indices
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.coding import Coded
from fedfit_common.study.formulas.terms import SITE, Variable
from fedfit_common.study.formulas.where import comparisons
from fedfit_common.study.plan import Plan

_CELLS = 2**19


class Coder:
    """`site` names the site of every row. Without it, the chunk's column "site" does."""

    def __init__(self, plan: Plan, site: str | None) -> None:
        self.plan, self.site = plan, site
        self.formula, self.terms = plan.study.terms(plan.rest), plan.terms()
        self.width = sum(math.prod(len(part.names) for part in term) for term in self.terms)

    def write(
        self,
        chunks: Iterable[Chunk],
        ids: Indices,
        x: Array,
        y: Array | None,
        offsets: Array | None = None,
    ) -> None:
        """Put the table's row ids[i] into x[i], y[i] and offsets[i]."""
        order = np.argsort(ids, kind="stable") if (ids[1:] < ids[:-1]).any() else None
        wanted = ids if order is None else ids[order]
        step = max(_CELLS // max(self.width, 1), 512)
        for chunk in chunks:
            within = span(wanted, chunk.ids)
            for start in range(within.start, within.stop, step):
                some = slice(start, min(start + step, within.stop))
                piece = chunk.take(np.searchsorted(chunk.ids, wanted[some]))
                place = some if order is None else order[some]
                x[place] = self.covariates(piece)
                if y is not None and self.formula is not None:
                    y[place] = self._response(piece, self.formula.response)
                if offsets is not None:
                    offsets[place] = self.offsets(piece)

    def _response(self, chunk: Chunk, variable: Variable) -> Array:
        if variable.column in self.plan.levels and not variable.condition:
            return self.levels(chunk, variable.column).astype(np.float64)
        return self.numbers(chunk, variable, math.inf)[0]

    def beyond_boundaries(self, chunks: Iterable[Chunk]) -> Iterator[str]:
        """A warning for each B-spline whose end pieces some rows need extended."""
        variables = self.formula.variables if self.formula else []
        splines = {v: v.basis.knots for v in variables if v.basis and v.basis.kind == "bs"}
        counts = Counter[Variable]()
        for chunk in chunks if splines else ():
            for variable, knots in splines.items():
                [x] = self.numbers(chunk, replace(variable, basis=None))
                counts[variable] += int(((x < knots[0]) | (x > knots[-1])).sum())
        for variable, count in (+counts).items():
            low, *_, high = splines[variable]
            yield (
                f"{count:,} of the rows lie outside the boundary of {variable.label}, {low:g} to "
                f"{high:g}, where a B-spline is no reliable guide."
            )

    @property
    def has_offsets(self) -> bool:
        return bool(self.formula and self.formula.offsets)

    def offsets(self, chunk: Chunk) -> Array:
        """For each row, the sum of the formula's offsets. NaN where an input is missing."""
        variables = self.formula.offsets if self.formula else ()
        return sum((self.numbers(chunk, v)[0] for v in variables), np.zeros(len(chunk.ids)))

    def strata(self, chunk: Chunk) -> Array:
        """Each row's code. NaN where an input is missing."""
        codes = np.zeros(len(chunk.ids))
        for variable, levels in self.plan.strata().items():
            level = self._response(chunk, variable)
            codes = codes * len(levels) + np.where(level < 0, np.nan, level)
        return codes

    def follow_up(self, chunks: Iterable[Chunk], ids: Indices) -> tuple[Array, Array]:
        """The times and strata of these rows."""
        variables, wanted = self.formula.times if self.formula else (), np.sort(ids)
        parts = [np.zeros((len(variables) + 1, 0))]
        for chunk in chunks:
            piece = chunk.take(np.searchsorted(chunk.ids, wanted[span(wanted, chunk.ids)]))
            times = (self.numbers(piece, variable)[0] for variable in variables)
            parts.append(np.array([*times, self.strata(piece)]))
        table = np.hstack(parts).T[np.searchsorted(wanted, ids)]
        return table[:, :-1], table[:, -1]

    def covariates(self, chunk: Chunk) -> Array:
        """A row of NaN where an input is missing."""
        x, index = np.empty((self.width, len(chunk.ids))), itertools.count()
        gaps = np.zeros(len(chunk.ids), bool)
        for term in self.terms:
            for vectors in itertools.product(*(self._vectors(chunk, part, gaps) for part in term)):
                x[next(index)] = math.prod(vectors[1:], start=vectors[0])
        x[:, gaps] = np.nan
        return x.T

    def _vectors(self, chunk: Chunk, part: Coded, gaps: np.ndarray) -> list[np.ndarray]:
        if part.levels is None:
            vectors = self.numbers(chunk, part.variable)
            gaps |= np.isnan(vectors[0])
            return vectors
        if part.variable.bands:
            level = np.nan_to_num(self.numbers(chunk, part.variable)[0], nan=-1).astype(np.int64)
        elif part.variable != SITE:
            level = self.levels(chunk, part.variable.column)
        elif self.site is None:
            level = self._index(chunk, SITE.label, self.plan.sites)
        elif self.site in self.plan.sites:
            level = np.full(len(gaps), self.plan.sites.index(self.site))
        else:
            raise DataError(f"{self.site!r} is not among the sites {listing(self.plan.sites)}")
        gaps |= level < 0
        return [level == index for index in part.levels]

    def numbers(self, chunk: Chunk, variable: Variable, largest: float = 1e150) -> list[Array]:
        """A vector for each of its names, with NaN where an input is missing."""
        if condition := variable.condition:
            for side in (side for found in comparisons(condition) for side in found.sides):
                self.numbers(chunk, Variable(side.label, side.column, side.steps))  # is defined
            tests = comparisons(condition) if variable.bands else [condition]
            met = sum(criteria.meets(test, self.plan.study, chunk) for test in tests)
            present = np.logical_and.reduce([*map(chunk.present, variable.columns)])
            return [np.where(present, met, np.nan)]
        inputs = {column: self._filled(chunk, column) for column in variable.columns}
        x = variable.evaluate(lambda column: self.plan.scale(column, inputs[column]))
        with np.errstate(all="ignore"):
            vectors = basis.expand(x) if (basis := self.plan.basis(variable)) else [x]
        gaps = reduce(np.logical_or, map(np.isnan, inputs.values()))
        for vector in vectors:
            if (wrong := ~(np.abs(vector) < largest) & ~gaps).any():
                row = wrong.argmax()
                held = " and ".join(f"{values[row]:g}" for values in inputs.values())
                raise DataError(
                    f"{variable.label} is infinite, far too large or undefined in some rows; "
                    f"mend column {listing(inputs)}, or leave them out with `where`",
                    f"Data row {chunk.ids[row] + 1} has {held}.",
                )
        return vectors

    def _filled(self, chunk: Chunk, column: str) -> Array:
        values, fills = chunk.numbers(column), self.plan.fills
        return np.where(np.isnan(values), fills[column], values) if column in fills else values

    def levels(self, chunk: Chunk, column: str) -> Indices:
        """Each row's place among the plan's levels, or -1 where it has no label."""
        return self._index(chunk, column, self.plan.levels[column])

    def _index(self, chunk: Chunk, column: str, levels: tuple[str, ...]) -> Indices:
        index = level_index(chunk, column, levels, self.plan.study, column in self.plan.spelt)
        if (unknown := (index < 0) & chunk.present(column)).any():
            codes, names = chunk.labels(column)
            row = unknown.argmax()
            raise DataError(
                f"column {column!r} has a level that is not among the model's: {listing(levels)}",
                f"Data row {chunk.ids[row] + 1} has {names[codes[row]][:60]!r}.",
            )
        return index


def level_index(
    chunk: Chunk, column: str, levels: Sequence[str], study: Study, spelt: bool = False
) -> Indices:
    """Each row's place among the levels, or -1. Typed numbers have no spelling to go by."""
    by_number = not spelt or cells.is_typed(chunk.columns[column])
    find, labels = finder(levels, study.level_key(column), by_number), chunk.labels(column)
    places = [find(name) for name in labels.names]
    if -1 in places and chunk.types[column].kind == "date":  # a saved model may spell them so
        places = [*map(max, places, map(find, chunk.written(column).names), strict=True)]
    return labels.spread(places, -1)

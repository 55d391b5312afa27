"""Surveys and descriptions of a table, as figures for the mechanism to judge."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap

import numpy as np

from fedfit_client.data import cohort, criteria, roles
from fedfit_client.data.chunk import Chunk
from fedfit_client.data.coder import level_index
from fedfit_client.data.dataset import UNGUARDED, Limits
from fedfit_client.data.figures import Figure, Tabulation
from fedfit_client.data.table import Table
from fedfit_common.errors import DataError, StudyError
from fedfit_common.labels import finder
from fedfit_common.protocol.envelope import Facts
from fedfit_common.protocol.setup import Describe, Surveyed, TableQuestion, Waves
from fedfit_common.study.definition import Study

_CELLS = 2**24
_OTHER = -2  # a label that only rows left out have


def tell(table: Table, question: TableQuestion, limits: Limits) -> Tabulation:
    teller = _Teller(table, question, limits)
    if isinstance(question, Waves):
        return teller.waves(question)
    return teller.describe(question) if isinstance(question, Describe) else teller.survey()


class _Teller:
    def __init__(self, table: Table, question: TableQuestion, limits: Limits) -> None:
        self.table, self.study, self.limits = table, question.study, limits
        self.agreed = question.rest is not None or not self.study.uses_rest
        self.rest = roles.rest(table, self.study) if question.rest is None else question.rest
        self.roles = self.study.roles(self.rest)
        self.cohort = cohort.select(table, self.study, self.rest)
        self.usable = self.cohort.usable
        self.few = self.cohort.size(self.usable) < limits.min_count

    def survey(self) -> Tabulation:
        types, levels = self.cohort.selection.types, {}
        for column, found in self.cohort.levels.items():
            if len(found) <= self.limits.max_levels:
                levels[column] = () if self.few else tuple(found)
            elif self.study.has_model and column not in self.roles.compared:
                raise self.table.error(
                    f"column {column!r} has more than {self.limits.max_levels} levels, "
                    "which is the most that this site lists"
                )
        variables, formula = self.study.variables(self.rest), self.study.terms()
        own_data = self.limits == UNGUARDED
        facts = Surveyed(
            kinds={column: types[column].kind for column in [*variables, *levels]},
            rest=self.rest,
            levels=levels,
            absent=tuple(c for c in formula.named if not self.table.find(c)) if formula else (),
            minimum=self.limits.min_count,
            few=self.few,
            patterns={} if self.few else self.cohort.census.patterns(self.limits.min_count),
            groups=self._groups(own_data),
            gaps=+self.cohort.gaps if own_data else {},
            unmet=tuple(self.cohort.census.unmet) if own_data else (),
        )
        means = self.study.fills_gaps and self.study.has_model and self.agreed
        names = {"dropped": ("dropped", 0), "dropped_withheld": ("dropped", 3)}
        names |= {"present": ("numbers", 0), "total": ("numbers", 1)} if means else {}
        names |= {"weighed": ("weights", 0), "weight": ("weights", 1)} if self.study.weights else {}
        figures = partial(self._surveyed, variables if means else [])
        return self._tabulation(figures, names, facts.model_dump(mode="json"))

    def _surveyed(self, variables: list[str]) -> Iterator[Figure]:
        lost = self.cohort.lost
        if self.study.matrix:  # each observation counts once
            lost &= np.isin(np.arange(len(lost)), np.unique(self.cohort.observations, True)[1])
        yield Figure("dropped", "dropped rows", lost)
        if (
            weights := self.cohort.weights
        ) is not None:  # the design refuses those that are left out
            yield Figure(
                "weights", "weights", self.usable & (weights > 0) & (weights < 1e150), weights
            )
        types = self.cohort.selection.types
        filled = [c for c in variables if c in self.roles.fillable and types[c].kind == "number"]
        columns = self._columns(filled, {})
        for column in variables:  # with no rows if it is not filled, so that all sites' sums align
            values = next(columns)[1] if column in filled else np.full(len(lost), np.nan)
            yield Figure("numbers", column, self.usable & ~np.isnan(values), values)

    def _groups(self, own_data: bool) -> tuple[int, ...]:
        """So that the server can tell if one of them is also at another site."""
        grouping, chosen = self.study.grouping, self.cohort
        if grouping is None or grouping.nested or chosen.groups is None:
            return ()
        codes = np.unique_counts(chosen.groups[self.usable]).values
        if own_data:
            return tuple(codes.tolist())
        if len(codes) > self.limits.max_levels or not self.table.find(grouping.column):  # the id
            return ()
        sizes = (chosen.size(self.usable & (chosen.groups == code)) for code in codes)
        return tuple(codes[np.fromiter(sizes, int) >= self.limits.min_count].tolist())

    def describe(self, question: Describe) -> Tabulation:
        variables = set(self.study.variables(self.rest))
        columns = [*question.centers, *question.levels]
        if not variables.issuperset(columns) or not all(
            starmap(self._listed, question.levels.items())
        ):
            raise StudyError("only the study's own numbers, and whole factors, can be described")
        roles.require(self.table, self.cohort.selection, question.centers, ["number", "empty"])
        names = {"present": ("numbers", 0), "total": ("numbers", 1), "squares": ("numbers", 2)}
        names["present_withheld"] = "numbers", 3
        for name in ("rows", "missing", "counts"):
            names |= {name: (name, 0), f"{name}_withheld": (name, 3), f"{name}_small": (name, 4)}
        return self._tabulation(partial(self._described, question), names, {})

    def _described(self, question: Describe) -> Iterator[Figure]:
        yield Figure("rows", "", self.usable)
        levels, dropped = question.levels, self.study.has_model and not self.study.fills_gaps
        for column, values in self._columns([*question.centers, *levels], levels):
            gaps = values == -1 if column in levels else np.isnan(values)
            yield Figure("missing", f"{column} in dropped rows" if dropped else column, gaps)
            for level in range(len(levels.get(column, ()))):
                yield Figure("counts", column, self.usable & (values == level))
            if column not in levels:
                yield Figure(
                    "numbers", column, self.usable & ~gaps, values, question.centers[column]
                )

    def waves(self, question: Waves) -> Tabulation:
        formula = self.study.terms(self.rest)
        splines = formula.unknotted if formula else {}
        if question.frames.keys() != splines.keys():
            raise StudyError("waves are for the study's own splines")

        def figures() -> Iterator[Figure]:
            yield Figure("rows", "", self.usable)
            for label, (center, scale) in question.frames.items():
                x = splines[label].evaluate(
                    dict(self._columns(splines[label].columns, {})).__getitem__
                )
                rows = self.usable & (np.abs(x) < 1e150)
                if not question.count:
                    yield Figure("numbers", label, rows, x, center)
                for k in range(1, question.count + 1):
                    angle = 2 * k * np.arctan((x - center) / scale)
                    yield from (Figure("numbers", label, rows, f(angle)) for f in (np.cos, np.sin))

        keys = ("present", "waves") if question.count else ("present", "total", "squares")
        names = {key: ("numbers", place) for place, key in enumerate(keys)} | {"rows": ("rows", 0)}
        return replace(self._tabulation(figures, names, {}), whole=True)

    def _listed(self, column: str, asked: Sequence[str]) -> bool:
        """Whether a survey gives the column's levels, and all of them are asked for.

        Counts could otherwise confirm guesses at labels, or go round a withheld count.
        """
        if self.cohort.selection.types[column].kind == "empty":
            return True
        key, own = self.study.level_key(column), self.cohort.levels.get(column)
        if own is None or len(own) > self.limits.max_levels:
            return False
        places = set(map(finder(asked, key), own))
        return self.few or (-1 not in places and len(places) == len({*map(key, own)}))

    def _columns(
        self, columns: Sequence[str], levels: Mapping[str, tuple[str, ...]]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each column over the cohort's rows, with only a few in memory at a time."""
        step = max(_CELLS // max(len(self.usable), 1), 1)
        for start in range(0, len(columns), step):
            some = columns[start : start + step]
            selection = self.cohort.selection.only([*some, *self.study.criteria])
            chunks = self.table.scan(selection, partial(_values, self.study, some, levels))
            yield from zip(some, map(np.concatenate, zip(*chunks, strict=True)), strict=True)

    def _tabulation(
        self,
        figures: Callable[[], Iterator[Figure]],
        names: dict[str, tuple[str, int]],
        facts: Facts,
    ) -> Tabulation:
        return Tabulation(self.cohort.observations, self.cohort.patients, figures, names, facts)


def _values(
    study: Study, columns: Sequence[str], levels: Mapping[str, tuple[str, ...]], chunk: Chunk
) -> list[np.ndarray]:
    chunk, values = criteria.eligible(study, chunk), list[np.ndarray]()
    for column in columns:
        if column in levels:
            index = level_index(chunk, column, levels[column], study)
            values.append(np.where((index < 0) & chunk.present(column), _OTHER, index))
        elif (np.abs(numbers := chunk.numbers(column)) >= 1e150).any():
            raise DataError(f"column {column!r} holds infinity, or a number too large to square")
        else:
            values.append(numbers)
    return values

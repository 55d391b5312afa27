"""Surveys and descriptions of a table, with figures of small groups withheld."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap

import numpy as np

from fedfit_client.data import cohort, criteria, roles
from fedfit_client.data.chunk import Chunk
from fedfit_client.data.coder import level_index
from fedfit_client.data.dataset import UNGUARDED, Limits, RowSet, TableRelease
from fedfit_client.data.table import Table
from fedfit_common.errors import DataError, StudyError
from fedfit_common.labels import finder
from fedfit_common.protocol.setup import Describe, Surveyed, TableQuestion
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study

_CELLS = 2**24
_OTHER = -2  # a label that only rows left out have


def tell(table: Table, question: TableQuestion, limits: Limits) -> TableRelease:
    teller = _Teller(table, question, limits)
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
        self.summed: dict[bytes, list[str]] = {}  # the columns summed over each set of rows

    def survey(self) -> TableRelease:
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
        lost = self.cohort.lost
        hidden = self._small(lost)
        sums = {"dropped": 0 if hidden else len(self.cohort.members(lost)[0])}
        sums["dropped_withheld"] = hidden
        if self.study.fills_gaps and self.study.has_model and self.agreed:
            return self._release(sums | self._means(variables), facts)
        return self._release(sums, facts)

    def _means(self, variables: list[str]) -> dict[str, list[float]]:
        """Zero for a column that is not filled, so that all sites' sums have one shape."""
        types = self.cohort.selection.types
        filled = [c for c in self.roles.fillable if types[c].kind == "number"]
        sums = {}
        for column, values in self._columns(filled, {}):
            if (rare := self._rare(values)).any():  # the total would be those patients' values
                values[rare] = np.nanmedian(values[self.usable])
            sums[column] = self._moments(column, values, 0)[:2]
        present, total = zip(*(sums.get(column, (0, 0)) for column in variables), strict=True)
        return {"present": list(present), "total": list(total)}

    def _groups(self, own_data: bool) -> tuple[int, ...]:
        """So that the server can tell if one of them is also at another site."""
        random, chosen = self.study.random_intercept, self.cohort
        if random is None or random.nested or chosen.groups is None:
            return ()
        codes = np.unique_counts(chosen.groups[self.usable]).values
        if own_data:
            return tuple(codes.tolist())
        if len(codes) > self.limits.max_levels or not self.table.find(random.column):  # the id
            return ()
        sizes = (chosen.size(self.usable & (chosen.groups == code)) for code in codes)
        return tuple(codes[np.fromiter(sizes, int) >= self.limits.min_count].tolist())

    def describe(self, question: Describe) -> TableRelease:
        variables = set(self.study.variables(self.rest))
        columns = [*question.centers, *question.levels]
        if not variables.issuperset(columns) or not all(
            starmap(self._listed, question.levels.items())
        ):
            raise StudyError("only the study's own numbers, and whole factors, can be described")
        roles.require(self.table, self.cohort.selection, question.centers, ["number", "empty"])
        self.few &= self.limits.min_count > 1  # with no minimum, a zero is a count like any other
        moments, missing, counts = [], [], []
        for column, values in self._columns(columns, question.levels):
            gaps = values == -1 if column in question.levels else np.isnan(values)
            small = self._small(gaps)
            hidden = small or self.few or self._small(self.usable & ~gaps)
            missing.append((0 if hidden else gaps.sum(), hidden, small))
            if column in question.levels:
                self._declare(column, self.usable)
                counts += self._counts(values, len(question.levels[column]))
            elif self.few or self._singles_out(values):
                moments.append((0.0, 0.0, 0.0, True))
            else:
                moments.append(
                    (*self._moments(column, values, question.centers[column]), hidden > small)
                )
        sums: dict[str, Array] = {}
        size = (0 if self.few else self.usable.sum(), self.few, self.few)
        for rows, keys in (
            ([size], ("rows", "rows_withheld", "rows_small")),
            (moments, ("present", "total", "squares", "present_withheld")),
            (missing, ("missing", "missing_withheld", "missing_small")),
            (counts, ("counts", "counts_withheld", "counts_small")),
        ):
            sums |= zip(keys, np.reshape(rows, (-1, len(keys))).T, strict=True)
        return self._release(sums)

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

    def _small(self, rows: np.ndarray) -> bool:
        return 0 < self.cohort.size(rows) < self.limits.min_count

    def _rare(self, values: Array) -> np.ndarray:
        """The rows of the few patients, if they are few, who differ from all the others."""
        present = self.usable & ~np.isnan(values)
        if self.limits.min_count == 1 or not present.any():
            return np.zeros(len(values), bool)
        differing: np.ndarray = present & (values != np.median(values[present]))
        return differing if self._small(differing) else np.zeros(len(values), bool)

    def _singles_out(self, values: Array) -> bool:
        """Whether a mean and a spread would give away an outlier, or a rare value's count."""
        x = values[self.usable & ~np.isnan(values)]
        if not len(x):
            return False
        squares, limit = (x - x.mean()) ** 2, self.limits.max_leverage
        dominated = limit < 1 and squares.max() > (limit - 1 / len(x)) * squares.sum()
        return bool(dominated or self._rare(values).any())

    def _moments(self, column: str, values: Array, center: float) -> tuple[float, float, float]:
        """The count, sum and sum of squares. Too few gaps to count are spread over the rest."""
        gaps = np.isnan(values)
        present = self.usable & ~gaps
        if self.cohort.size(present) < self.limits.min_count:
            return 0, 0, 0
        self._declare(column, present)
        x = values[present] - center
        count = float(self.usable.sum() if self._small(self.usable & gaps) else len(x))
        return count, count * float(x.mean()), count * float(np.mean(x * x))

    def _counts(self, index: np.ndarray, levels: int) -> list[tuple[int, bool, bool]]:
        """For each level: its rows, whether that is withheld, and whether for being small."""
        counts = np.bincount(index[self.usable & (index >= 0)], minlength=levels)
        gaps, *small = (self._small(self.usable & (index == i)) for i in range(-1, levels))
        if self.few:
            return [(0, True, False)] * levels
        hidden = np.array(small, bool)
        shown = counts[~hidden & (counts > 0)]
        if (gaps or hidden.any()) and len(shown):  # or the small counts follow from the total
            hidden |= counts == shown.min()
        return list(zip(counts * ~hidden, hidden, small, strict=True))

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

    def _declare(self, column: str, rows: np.ndarray) -> None:
        if not self.few:
            name = self.table.names[self.table.key(column)]
            self.summed.setdefault(np.packbits(rows).tobytes(), []).append(name)

    def _release(self, sums: Mapping[str, object], facts: Surveyed | None = None) -> TableRelease:
        row_sets = []
        for bits, columns in self.summed.items():
            rows = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(self.usable)) == 1
            row_sets.append(RowSet(*self.cohort.members(rows), tuple(columns)))
        return TableRelease(
            sums={key: np.array(value, np.float64) for key, value in sums.items()},
            facts=facts.model_dump(mode="json") if facts else {},
            row_sets=row_sets,
        )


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

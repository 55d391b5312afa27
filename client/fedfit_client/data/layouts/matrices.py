"""A long table as one matrix for each observation."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from fedfit_client.data.chunk import Chunk, Selection, span
from fedfit_client.data.coder import Coder, level_index
from fedfit_client.data.dataset import NewRows
from fedfit_client.data.design import Design
from fedfit_client.data.layouts.base import Members, Vectors
from fedfit_client.data.storage import allocate
from fedfit_client.data.table import Table
from fedfit_common.schema import Array, Indices
from fedfit_common.study.definition import Matrix, Study
from fedfit_common.study.formulas.terms import Variable


@dataclass(frozen=True)
class Matrices:
    study: Study
    matrix: Matrix

    @property
    def _place(self) -> list[str]:
        return [*self.matrix.observation, self.matrix.rows]

    def locate(self, chunk: Chunk, vectors: Vectors) -> np.ndarray:
        vectors["placed"] = chunk.complete(self._place)
        vectors["observations"] = chunk.codes(*self.matrix.observation)
        vectors["places"] = chunk.codes(*self._place)
        return vectors["placed"]

    def gather(
        self, table: Table, vectors: Vectors, levels: Mapping[str, Collection[str]]
    ) -> tuple[Indices, np.ndarray]:
        placed, usable = vectors["placed"], vectors["usable"]
        _check_places(table, vectors["places"][placed], vectors["ids"][placed])
        _, first, index = np.unique(vectors["observations"][placed], True, True)
        if "patients" in vectors:
            own = vectors["patients"][placed]
            if (own != own[first][index]).any():
                raise table.error("the rows of one observation belong to different patients")
        if not self.study.fills_gaps:
            height = len({*map(self.study.level_key(self.matrix.rows), levels[self.matrix.rows])})
            usable[placed] = (np.bincount(index, usable[placed]) == height)[index]
        return vectors["observations"], usable

    def design(
        self, table: Table, selection: Selection, coder: Coder, rows: Indices, members: Members
    ) -> Design:
        x = allocate((len(members.ids), *self._shape(coder)), table.memory)
        y = np.empty(len(x))
        self._write(coder, table.chunks(selection), rows, members.ids, x, y)
        return Design.arranged(x, y, *members, owned=True)

    def new_rows(self, table: Table, selection: Selection, coder: Coder) -> NewRows:
        """One row for each observation, in the order in which they first appear."""
        matrix, levels = self.matrix, coder.plan.levels[self.matrix.rows]
        pieces, keys = [], {column: list[str]() for column in matrix.observation}
        for chunk in table.chunks(selection):
            placed = chunk.complete(self._place)
            if matrix.rows in self.study.criteria:  # they left some rows out of the model's matrix
                placed &= level_index(chunk, matrix.rows, levels, self.study) >= 0
            chunk = chunk.take(placed.nonzero()[0])
            pieces.append((chunk.ids, chunk.codes(*matrix.observation), chunk.codes(*self._place)))
            for column, found in keys.items():
                labels = chunk.written(column)
                found.extend(labels.names[code] for code in labels.codes)
        rows, observations, places = map(np.concatenate, zip(*pieces, strict=True))
        _check_places(table, places, rows)
        first = np.sort(np.unique(observations, return_index=True)[1])
        x = np.empty((len(first), *self._shape(coder)))
        self._write(coder, table.chunks(selection), rows, observations[first], x, None)
        x[np.isnan(x).any(axis=(1, 2))] = np.nan
        named = {column: [found[row] for row in first] for column, found in keys.items()}
        return NewRows(x.reshape(len(x), len(levels) * len(matrix.columns)), named)

    def _shape(self, coder: Coder) -> tuple[int, int]:
        return len(coder.plan.levels[self.matrix.rows]), len(self.matrix.columns)

    def _write(
        self,
        coder: Coder,
        chunks: Iterable[Chunk],
        rows: Indices,
        ids: Indices,
        x: Array,
        y: Array | None,
    ) -> None:
        """From the table's `rows`, put observation ids[i] into x[i] (p, q) and y[i].

        A matrix row that the table lacks is a gap like any other.
        """
        plan, matrix = coder.plan, self.matrix

        def gap(column: str) -> Array:
            return plan.scale(column, np.array(plan.fills.get(column, np.nan)))

        x[:] = [gap(column) for column in matrix.columns]
        targets = {column: x[:, :, j] for j, column in enumerate(matrix.columns)}
        if y is not None:
            targets[matrix.response] = np.full(x.shape[:2], gap(matrix.response), np.float64)
        order = np.argsort(ids)
        for chunk in chunks:
            chunk = chunk.take(np.searchsorted(chunk.ids, rows[span(rows, chunk.ids)]))
            observation = order[
                np.searchsorted(ids, chunk.codes(*matrix.observation), sorter=order)
            ]
            row = coder.levels(chunk, matrix.rows)
            for column, target in targets.items():
                [target[observation, row]] = coder.numbers(chunk, Variable(column, column))
        if y is not None:
            y[:] = targets[matrix.response].mean(axis=1)


def _check_places(table: Table, places: Indices, ids: Indices) -> None:
    order = np.argsort(places, kind="stable")
    if len(twice := np.flatnonzero(np.diff(places[order]) == 0)):
        first, second = ids[order[twice[0] : twice[0] + 2]] + 1
        raise table.error(
            "two rows have the same observation and the same matrix row; "
            "`observation` may lack a column",
            f"They are data rows {first} and {second}.",
        )

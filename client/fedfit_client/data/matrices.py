"""A long table as one matrix for each observation."""

from collections.abc import Iterable

import numpy as np

from fedfit_client.data.chunk import Chunk, span
from fedfit_client.data.rows import Coder
from fedfit_common.schema import Array, Indices
from fedfit_common.study.formulas.terms import Variable


def write(
    coder: Coder, chunks: Iterable[Chunk], rows: Indices, ids: Indices, x: Array, y: Array | None
) -> None:
    """From the table's `rows`, put observation ids[i] into x[i] (p, q) and y[i].

    A matrix row that the table lacks is a gap like any other.
    """
    plan, matrix = coder.plan, coder.plan.study.matrix
    assert matrix is not None

    def gap(column: str) -> Array:
        return plan.scale(column, np.array(plan.fills.get(column, np.nan)))

    x[:] = [gap(column) for column in matrix.columns]
    targets = {column: x[:, :, j] for j, column in enumerate(matrix.columns)}
    if y is not None:
        targets[matrix.response] = np.full(x.shape[:2], gap(matrix.response), np.float64)
    order = np.argsort(ids)
    for chunk in chunks:
        chunk = chunk.take(np.searchsorted(chunk.ids, rows[span(rows, chunk.ids)]))
        observation = order[np.searchsorted(ids, chunk.codes(*matrix.observation), sorter=order)]
        row = coder.levels(chunk, matrix.rows)
        for column, target in targets.items():
            [target[observation, row]] = coder.numbers(chunk, Variable(column, column))
    if y is not None:
        y[:] = targets[matrix.response].mean(axis=1)

"""New data as rows for a fitted model, with its terms, levels, fills and bounds."""

import numpy as np

from fedfit_client.data import cohort, matrices, roles
from fedfit_client.data.chunk import Selection
from fedfit_client.data.dataset import NewRows
from fedfit_client.data.rows import Coder, level_index
from fedfit_client.data.table import Table
from fedfit_common.study.formulas.terms import SITE
from fedfit_common.study.plan import Plan


def new_rows(table: Table, plan: Plan, site: str | None) -> NewRows:
    study, coder = plan.study, Coder(plan, site)
    if not study.has_model:
        raise table.error("the model was fitted on arrays, so it needs an array X, not a table")
    role = study.roles(plan.rest)
    columns = role.columns[1:]
    sites = [SITE.label] if study.site_effects and site is None else []
    if sites and not table.find(SITE.label):
        raise table.error("the model has site effects: name the site, or add a column 'site'")
    selection = roles.select(
        table, study.model_copy(update={"where": ()}), plan.rest, [*columns, *sites]
    )
    free = {*plan.levels, *role.compared, *role.keys}
    roles.require(table, selection, (c for c in columns if c not in free), ["number", "empty"])
    if study.matrix:
        return _matrices(table, selection, coder)
    ids = np.concatenate([chunk.ids for chunk in table.chunks(selection)])
    x = np.empty((len(ids), coder.width))
    offsets = np.empty(len(ids)) if coder.has_offsets else None
    coder.write(table.chunks(selection), ids, x, None, offsets)
    return NewRows(x, {}, offsets)


def _matrices(table: Table, selection: Selection, coder: Coder) -> NewRows:
    """One row for each observation, in the order in which they first appear."""
    plan, study, matrix = coder.plan, coder.plan.study, coder.plan.study.matrix
    assert matrix is not None
    levels = plan.levels[matrix.rows]
    narrowed = matrix.rows in study.criteria
    pieces, keys = [], {column: list[str]() for column in matrix.observation}
    for chunk in table.chunks(selection):
        placed = cohort.complete(chunk, [matrix.rows, *matrix.observation])
        if narrowed:  # the criteria left these rows out of the model's matrix
            placed &= level_index(chunk, matrix.rows, levels, study) >= 0
        chunk = chunk.take(placed.nonzero()[0])
        codes = chunk.codes(*matrix.observation), chunk.codes(*matrix.observation, matrix.rows)
        pieces.append((chunk.ids, *codes))
        for column, found in keys.items():
            labels = chunk.written(column)
            found.extend(labels.names[code] for code in labels.codes)
    rows, observations, places = map(np.concatenate, zip(*pieces, strict=True))
    cohort.check_places(table, places, rows)
    first = np.sort(np.unique(observations, return_index=True)[1])
    x = np.empty((len(first), len(levels) * len(matrix.columns)))
    shaped = x.reshape(len(first), len(levels), len(matrix.columns))
    matrices.write(coder, table.chunks(selection), rows, observations[first], shaped, None)
    x[np.isnan(x).any(axis=1)] = np.nan
    return NewRows(x, {column: [found[row] for row in first] for column, found in keys.items()})

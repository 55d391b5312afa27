"""A plan's design, written straight into its final place."""

import numpy as np
import pyarrow as pa

from fedfit_client.data import cohort, matrices, roles
from fedfit_client.data.design import Design, arrange
from fedfit_client.data.rows import Coder
from fedfit_client.data.storage import allocate
from fedfit_client.data.table import Table
from fedfit_common.study.plan import Plan


def build(table: Table, plan: Plan, site: str) -> Design:
    study = plan.study
    if not study.has_model:
        raise table.error("it is a table, so the study needs a formula or a [matrix]")
    chosen = cohort.select(table, study, plan.rest)
    selection, coder = chosen.selection, Coder(plan, site)
    numbers = {*study.variables(plan.rest)} - {*plan.levels, *study.roles(plan.rest).compared}
    roles.require(table, selection, sorted(numbers), ["number"])
    ids, patients = chosen.members(chosen.usable)
    rows = chosen.ids[chosen.usable] if study.matrix else ids
    del chosen  # its vectors are as long as the design

    order, kept = arrange(ids, patients, study.holdout, study.seed_at(site))
    ids, patients = ids[order], None if patients is None else patients[order]
    if table.cluster is not None and not study.matrix:
        return table.cluster.design(table.parts, selection, coder, ids, patients, kept)
    shape = tuple(map(len, plan.axes)) if plan.axes else (coder.width,)
    x, y = allocate((len(ids), *shape), table.memory), np.empty(len(ids))
    offsets = np.empty(len(ids)) if coder.has_offsets else None
    if study.matrix:
        matrices.write(coder, table.chunks(selection), rows, ids, x, y)
    else:
        coder.write(table.chunks(selection), ids, x, y, offsets)
    pa.default_memory_pool().release_unused()  # or it keeps some 200 MB from reading
    return Design.arranged(x, y, ids, patients, kept, offsets, owned=True)

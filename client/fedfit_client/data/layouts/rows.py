"""Each row is an observation, as a formula has it."""

from collections.abc import Collection, Mapping

import numpy as np

from fedfit_client.data.chunk import Chunk, Selection
from fedfit_client.data.coder import Coder
from fedfit_client.data.dataset import NewRows
from fedfit_client.data.design import Design
from fedfit_client.data.layouts.base import Members, Vectors
from fedfit_client.data.layouts.on_cluster import design_on
from fedfit_client.data.storage import allocate
from fedfit_client.data.table import Table
from fedfit_common.schema import Indices


class Rows:
    def locate(self, chunk: Chunk, vectors: Vectors) -> np.ndarray:
        return vectors["usable"]

    def gather(
        self, table: Table, vectors: Vectors, levels: Mapping[str, Collection[str]]
    ) -> tuple[Indices, np.ndarray]:
        return vectors["ids"], vectors["usable"]

    def design(
        self, table: Table, selection: Selection, coder: Coder, rows: Indices, members: Members
    ) -> Design:
        if table.cluster is not None and not coder.plan.study.timed:  # risk sets span the parts
            return design_on(table.cluster, table.parts, selection, coder, members)
        size = len(members.ids)
        x, y = allocate((size, coder.width), table.memory), np.empty(size)
        offsets = np.empty(size) if coder.has_offsets else None
        coder.write(table.chunks(selection), members.ids, x, y, offsets)
        return Design.arranged(x, y, *members, offsets, owned=True)

    def new_rows(self, table: Table, selection: Selection, coder: Coder) -> NewRows:
        ids = np.concatenate([chunk.ids for chunk in table.chunks(selection)])
        x = np.empty((len(ids), coder.width))
        offsets = np.empty(len(ids)) if coder.has_offsets else None
        coder.write(table.chunks(selection), ids, x, None, offsets)
        warnings, strata = tuple(coder.beyond_boundaries(table.chunks(selection))), None
        if coder.plan.strata():
            strata = np.concatenate([*map(coder.strata, table.chunks(selection))])
        return NewRows(x, {}, offsets, warnings, strata)

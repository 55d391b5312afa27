"""What a layout does for the cohort, the design and prediction."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from fedfit_client.data.chunk import Chunk, Selection
from fedfit_client.data.coder import Coder
from fedfit_client.data.dataset import NewRows
from fedfit_client.data.design import Design, some
from fedfit_client.data.table import Table
from fedfit_common.schema import Array, Indices

type Vectors = dict[str, np.ndarray]
"""For each row: its number in `ids`, whether it is `usable`, and any of Members' others."""


class Members(NamedTuple):
    """The observations of a design, in its order. The first `kept` are not held out."""

    ids: Indices
    patients: Indices | None
    kept: int | None
    groups: Indices | None
    weights: Array | None

    def take(self, order: Indices | slice) -> Members:
        patients, groups = some(self.patients, order), some(self.groups, order)
        return Members(self.ids[order], patients, self.kept, groups, some(self.weights, order))


class Layout(Protocol):
    def locate(self, chunk: Chunk, vectors: Vectors) -> np.ndarray:
        """The rows whose labels count as levels. It may add vectors for `gather`."""

    def gather(
        self, table: Table, vectors: Vectors, levels: Mapping[str, Collection[str]]
    ) -> tuple[Indices, np.ndarray]:
        """For each row, the id of its observation, and whether it goes into the design."""

    def design(
        self, table: Table, selection: Selection, coder: Coder, rows: Indices, members: Members
    ) -> Design:
        """`rows` are the ascending numbers of all the members' rows."""

    def new_rows(self, table: Table, selection: Selection, coder: Coder) -> NewRows: ...

"""A table as the data set of a site."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fedfit_client.data import answers, building, cohort, hashing, splitting
from fedfit_client.data.chunk import Chunk
from fedfit_client.data.dataset import UNGUARDED, Limits, NewRows
from fedfit_client.data.design import Design
from fedfit_client.data.figures import Tabulation
from fedfit_client.data.table import Table
from fedfit_common.labels import clean
from fedfit_common.protocol.setup import Kind, TableQuestion
from fedfit_common.schema import Indices
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan


@dataclass(frozen=True)
class TableDataset:
    table: Table

    @property
    def version(self) -> str:
        return self.table.version

    def catalogue(self) -> dict[str, Kind]:
        types = self.table.types.of(list(self.table.names))
        kinds = {name: types[key].kind for key, name in self.table.names.items()}
        return kinds if self.table.patient is None else kinds | {self.table.patient[1]: "id"}

    def restrict(self, columns: Iterable[str] | None, patient: str | None = None) -> TableDataset:
        table = self.table
        listed = set(table.names)
        if columns is not None:  # one list may serve several data sets
            listed = {key for column in columns for key in table.find(clean(column))}
        if patient is not None:
            key = table.key(clean(patient))
            table = replace(table, patient=(key, table.names[key]))
            listed.discard(key)
        names = {key: name for key, name in table.names.items() if key in listed}
        return TableDataset(replace(table, names=names))

    def split(self, column: str) -> dict[str, TableDataset]:
        tables = splitting.split(self.table, clean(column))
        return {name: TableDataset(table) for name, table in tables.items()}

    def tell(self, question: TableQuestion, limits: Limits = UNGUARDED) -> Tabulation:
        return answers.tell(self.table, question, limits)

    def fingerprints(self, columns: Sequence[str]) -> tuple[Indices, Indices]:
        present = [column for column in columns if len(self.table.find(column)) == 1]
        pieces = self.table.scan(self.table.select(present), partial(_contents, present))
        ids, codes = map(np.concatenate, zip(*pieces, strict=True))
        return ids, hashing.told_apart(codes)

    def design(self, plan: Plan, site: str = "") -> Design:
        return building.build(self.table, plan, site)

    def members(self, study: Study) -> tuple[Indices, Indices | None]:
        """The rows that a study without a formula uses, and their patients."""
        chosen = cohort.select(self.table, study, ())
        return chosen.members(chosen.usable)

    def new_rows(self, plan: Plan, site: str | None = None) -> NewRows:
        return building.new_rows(self.table, plan, site)


def _contents(columns: list[str], chunk: Chunk) -> tuple[Indices, Indices]:
    def values(column: str) -> np.ndarray:
        if chunk.types[column].kind != "number":
            return chunk.codes(column)
        return np.nan_to_num(chunk.numbers(column), nan=-1e300)  # a NaN has many spellings

    return chunk.ids, hashing.contents(len(chunk.ids), map(values, columns))

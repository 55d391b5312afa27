"""A table as the data set of a site."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fedfit_client.datasets import UNGUARDED, Dataset, Limits, NewRows, TableRelease
from fedfit_client.design import Design
from fedfit_client.tables import answers, building, prediction
from fedfit_client.tables.chunk import Part, Subset
from fedfit_client.tables.table import Table
from fedfit_common.labels import clean, ordered
from fedfit_common.messages.setup import Kind, TableQuestion
from fedfit_common.plan import Plan
from fedfit_common.schema import Indices

MAX_SITES = 2000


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

    def restrict(self, columns: Iterable[str] | None, patient: str | None = None) -> Dataset:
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

    def split(self, column: str) -> dict[str, Dataset]:
        table, column = self.table, clean(column)
        selection, key = table.select([column]), table.key(column)
        sites: dict[str, list[Part]] = defaultdict(list)
        for part in table.parts:
            found: dict[str, list[Indices]] = defaultdict(list)
            for chunk in selection.chunks(part):
                codes, names = chunk.labels(column)
                if (codes < 0).any():
                    raise table.error(
                        f"column {column!r} is empty in some rows, which then belong to no site",
                        f"The first is data row {chunk.ids[codes.argmin()] + 1}.",
                    )
                if len({*sites, *found, *names}) > MAX_SITES:
                    raise table.error(f"column {column!r} names more than {MAX_SITES:,} sites")
                for code, name in enumerate(names):
                    found[name].append(chunk.ids[codes == code])
            for name, ids in found.items():
                sites[name].append(Subset(part, np.sort(np.concatenate(ids))))
        return {
            name: TableDataset(replace(table, parts=sites[name], split_by=key))
            for name in ordered(sites)
        }

    def tell(self, question: TableQuestion, limits: Limits = UNGUARDED) -> TableRelease:
        return answers.tell(self.table, question, limits)

    def design(self, plan: Plan, site: str = "") -> Design:
        return building.build(self.table, plan, site)

    def new_rows(self, plan: Plan, site: str | None = None) -> NewRows:
        return prediction.new_rows(self.table, plan, site)

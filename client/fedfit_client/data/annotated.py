"""Arrays X and y with named columns beside them, such as each row's site, patient or age."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fedfit_client.data import cohort
from fedfit_client.data.arrays import Arrays
from fedfit_client.data.chunk import Batch
from fedfit_client.data.dataset import UNGUARDED, Dataset, Limits, NewRows, TableRelease
from fedfit_client.data.design import Design
from fedfit_client.data.export import BATCH_ROWS, Export, to_table
from fedfit_client.data.source import Source
from fedfit_client.data.tabular import TableDataset
from fedfit_common.errors import DataError
from fedfit_common.protocol.setup import Kind, TableQuestion
from fedfit_common.study.plan import Plan


@dataclass(frozen=True)
class AnnotatedArrays(Arrays):
    """A formula reads the columns. A study without one fits y on X, in the columns' rows."""

    columns: TableDataset = field(kw_only=True)

    def catalogue(self) -> dict[str, Kind]:
        return self.columns.catalogue()

    def restrict(self, columns: Iterable[str] | None, patient: str | None = None) -> Dataset:
        return replace(self, columns=self.columns.restrict(columns, patient))

    def split(self, column: str) -> dict[str, Dataset]:
        return {name: replace(self, columns=c) for name, c in self.columns.split(column).items()}

    def tell(self, question: TableQuestion, limits: Limits = UNGUARDED) -> TableRelease:
        return self.columns.tell(question, limits)

    def design(self, plan: Plan, site: str = "") -> Design:
        study, table = plan.study, self.columns.table
        if study.has_model:
            return self.columns.design(plan, site)
        if self.y is None:
            raise DataError("the data set holds X, but no y")
        if self.x.ndim == 2 and len({bool(table.find(f"x{j}")) for j in range(len(self.x.T))}) > 1:
            raise table.error("only some columns of X may be used, so the study needs a formula")
        chosen = cohort.select(table, study, ())
        ids, patients = chosen.members(chosen.usable)
        rows, seed = slice(None) if len(ids) == len(self.x) else ids, study.seed_at(site)
        x, y = self.x[rows], self.y[rows]
        return Design.of(x, y, ids=ids, patients=patients, holdout=study.holdout, seed=seed)

    def new_rows(self, plan: Plan, site: str | None = None) -> NewRows:
        return self.columns.new_rows(plan, site) if plan.study.has_model else super().new_rows(plan)


def annotate(name: str, arrays: Arrays, others: dict[str, np.ndarray], source: Source) -> Dataset:
    """y and the columns of a flat X, as x0, x1 and so on, are columns too."""
    x, y, digest = arrays.x, arrays.y, hashlib.sha256(arrays.version.encode())
    for vector in others.values():
        digest.update(vector.dtype.str.encode() + vector.tobytes())
    own = [] if y is None else [("y", y)]
    own += [(f"x{j}", column) for j, column in enumerate(x.T if x.ndim == 2 else ())]
    names, vectors = zip(*own, *others.items(), strict=True)
    parts = [_Stretch(first, vectors) for first in range(0, len(x), BATCH_ROWS)]
    table = to_table(name, Export(names, parts=parts, digest=digest.hexdigest()), source)
    return AnnotatedArrays(x, y, table.version, columns=TableDataset(table))


@dataclass(frozen=True)
class _Stretch:
    first: int
    vectors: Sequence[np.ndarray]

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        ids = np.arange(self.first, min(self.first + BATCH_ROWS, len(self.vectors[0])))
        yield ids, {key: pa.array(self.vectors[int(key)][ids]) for key in keys}

"""Ready arrays X and y as the data set of a site."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedfit_client.data import hashing
from fedfit_client.data.dataset import UNGUARDED, Dataset, Limits, NewRows
from fedfit_client.data.design import Design, some
from fedfit_client.data.figures import Tabulation
from fedfit_client.data.timed import timed
from fedfit_common.errors import DataError
from fedfit_common.protocol.setup import Kind, TableQuestion
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import Plan

if TYPE_CHECKING:
    from fedfit_client.data.tabular import TableDataset


@dataclass(frozen=True)
class Arrays:
    """x of shape (n, d) or (n, p, q), and y of shape (n,), which prediction does without."""

    x: Array
    y: Array | None
    version: str = ""
    columns: TableDataset | None = None
    """For formulas, sites and patients. Its row numbers are places in x and y."""
    follow_up: Array | None = None
    """If y is a status: each row's start, if any, its stop, and its stratum's code."""
    weights: Array | None = None
    """Positive, with a mean of 1 over all sites."""

    def catalogue(self) -> dict[str, Kind]:
        return self.columns.catalogue() if self.columns else {}

    def restrict(self, columns: Iterable[str] | None, patient: str | None = None) -> Dataset:
        if not self.columns and patient is None:
            return self
        return replace(self, columns=self._named().restrict(columns, patient))

    def split(self, column: str) -> dict[str, Dataset]:
        return {name: replace(self, columns=c) for name, c in self._named().split(column).items()}

    def tell(self, question: TableQuestion, limits: Limits = UNGUARDED) -> Tabulation:
        return self._named().tell(question, limits)

    def fingerprints(self, columns: Sequence[str]) -> tuple[Indices, Indices]:
        x = self.x.reshape(len(self.x), -1)[:, : hashing.MAX_COLUMNS]
        values = [*x.astype(np.float64).T, *([] if self.y is None else [self.y.astype(np.float64)])]
        return np.arange(len(x)), hashing.told_apart(hashing.contents(len(x), values))

    def design(self, plan: Plan, site: str = "") -> Design:
        study, x, y, ids, patients = plan.study, self.x, self.y, None, None
        if study.has_model or study.where:
            return self._named().design(plan, site)
        if y is None:
            raise DataError("the data set holds X, but no y")
        groups = np.zeros(len(y), np.int64) if study.cluster else None
        if study.timed:
            if self.follow_up is None:
                raise DataError("a Cox model needs a formula, as in Surv(time, status) ~ age")
            return timed(
                Design.of(x, y, groups=groups, weights=self.weights),
                self.follow_up[:, :-1],
                self.follow_up[:, -1],
            )
        if self.columns:
            find = self.columns.table.find
            if x.ndim == 2 and len({bool(find(f"x{j}")) for j in range(x.shape[1])}) > 1:
                raise DataError("only some columns of X may be used, so the study needs a formula")
            ids, patients = self.columns.members(study)
            x, y = (x, y) if len(ids) == len(x) else (x[ids], y[ids])
        return Design.of(
            x,
            y,
            ids=ids,
            patients=patients,
            groups=some(groups, slice(len(y))),
            weights=self.weights,
            holdout=study.holdout,
            seed=study.seed_at(site),
        )

    def new_rows(self, plan: Plan, site: str | None = None) -> NewRows:
        if plan.study.has_model:
            return self._named().new_rows(plan, site)
        return NewRows(self.x.reshape(len(self.x), -1), {})

    def _named(self) -> TableDataset:
        if not self.columns:
            raise DataError("the data set holds arrays X and y, which have no named columns")
        return self.columns

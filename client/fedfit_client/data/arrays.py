"""Ready arrays X and y as the data set of a site."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedfit_client.data.dataset import UNGUARDED, Dataset, Limits, NewRows, TableRelease
from fedfit_client.data.design import Design
from fedfit_common.errors import DataError
from fedfit_common.protocol.setup import Kind, TableQuestion
from fedfit_common.schema import Array
from fedfit_common.study.plan import Plan


@dataclass(frozen=True)
class Arrays:
    """x of shape (n, d) or (n, p, q), and y of shape (n,), which prediction does without."""

    x: Array
    y: Array | None
    version: str = ""

    def catalogue(self) -> dict[str, Kind]:
        return {}

    def restrict(self, columns: Iterable[str] | None, patient: str | None = None) -> Dataset:
        if patient is not None:
            raise _no_columns()
        return self

    def split(self, column: str) -> dict[str, Dataset]:
        raise _no_columns()

    def tell(self, question: TableQuestion, limits: Limits = UNGUARDED) -> TableRelease:
        raise _no_columns()

    def design(self, plan: Plan, site: str = "") -> Design:
        if plan.study.has_model or plan.study.where:
            raise _no_columns()
        if self.y is None:
            raise DataError("the data set holds X, but no y")
        return Design.of(self.x, self.y, holdout=plan.study.holdout, seed=plan.study.seed_at(site))

    def new_rows(self, plan: Plan, site: str | None = None) -> NewRows:
        if plan.study.has_model:
            raise _no_columns()
        return NewRows(self.x.reshape(len(self.x), -1), {})


def _no_columns() -> DataError:
    return DataError("the data set holds arrays X and y, which have no named columns")

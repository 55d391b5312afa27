"""What a site serves, and the simplest case: ready arrays."""

from dataclasses import dataclass
from typing import Protocol

from fedfit_client.design import Design
from fedfit_client.release import Release
from fedfit_common.errors import DataError
from fedfit_common.messages.setup import TableQuestion
from fedfit_common.plan import Plan
from fedfit_common.schema import Array


class Dataset(Protocol):
    """One version of the data, which never changes once loaded."""

    @property
    def version(self) -> str: ...

    def tell(self, question: TableQuestion) -> Release: ...

    def design(self, plan: Plan) -> Design: ...


@dataclass(frozen=True)
class Arrays:
    """x of shape (n, d) or (n, p, q), and y of shape (n,)."""

    x: Array
    y: Array
    version: str = ""

    def tell(self, question: TableQuestion) -> Release:
        raise DataError("the data set holds arrays X and y, which have no named columns")

    def design(self, plan: Plan) -> Design:
        return Design.of(self.x, self.y, holdout=plan.study.holdout, seed=plan.study.seed)

"""What a site asks of the data that it serves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fedfit_client.data.design import Design
from fedfit_client.data.figures import Tabulation
from fedfit_common.protocol.setup import Kind, TableQuestion
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import MAX_LEVELS, Plan


@dataclass(frozen=True)
class Limits:
    """The smallest group that a figure may be about, and the most levels listed for a column."""

    min_count: int = 1
    max_levels: int = MAX_LEVELS


UNGUARDED = Limits()


class NewRows(NamedTuple):
    """Flat covariates, all NaN where one is missing, and the keys of a matrix study's rows."""

    x: Array
    keys: dict[str, list[str]]
    offsets: Array | None = None
    """For each row, the sum of the formula's offsets, if it has any."""
    warnings: tuple[str, ...] = ()
    strata: Array | None = None


class Dataset(Protocol):
    """One version of the data, which never changes once loaded."""

    @property
    def version(self) -> str: ...

    def catalogue(self) -> dict[str, Kind]:
        """The columns that a study may use."""

    def restrict(self, columns: Iterable[str] | None, patient: str | None = None) -> Dataset:
        """As if there were no other columns. The patient id groups rows and is no column."""

    def split(self, column: str) -> Mapping[str, Dataset]:
        """A data set for each of the column's values."""

    def tell(self, question: TableQuestion, limits: Limits = UNGUARDED) -> Tabulation: ...

    def fingerprints(self, columns: Sequence[str]) -> tuple[Indices, Indices]:
        """The ascending ids of all rows, and for each a hash that a later export would give it."""

    def design(self, plan: Plan, site: str = "") -> Design: ...

    def new_rows(self, plan: Plan, site: str | None = None) -> NewRows:
        """Every row or observation in the data's order. Needs no response, applies no `where`."""

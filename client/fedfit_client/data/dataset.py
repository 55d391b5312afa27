"""What a site serves: ready arrays, or a table. Table libraries load only when one is read."""

import hashlib
import time
import zipfile
import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from fedfit_client.data.design import Design
from fedfit_client.data.source import Source, file_stamp
from fedfit_client.statistics.release import Release
from fedfit_common.errors import DataError
from fedfit_common.protocol.setup import Kind, TableQuestion
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import MAX_LEVELS, Plan


@dataclass(frozen=True)
class Limits:
    """The smallest group that a figure may be about, and the most levels listed for a column."""

    min_count: int = 1
    max_levels: int = MAX_LEVELS


UNGUARDED = Limits()


class RowSet(NamedTuple):
    """Observations, named as in a design, over which the values of `columns` are summed."""

    ids: Indices
    patients: Indices | None
    columns: tuple[str, ...]


@dataclass(slots=True)
class TableRelease(Release):
    row_sets: list[RowSet] = field(default_factory=list)


class NewRows(NamedTuple):
    """Flat covariates, all NaN where one is missing, and the keys of a matrix study's rows."""

    x: Array
    keys: dict[str, list[str]]


class Dataset(Protocol):
    """One version of the data, which never changes once loaded."""

    @property
    def version(self) -> str: ...

    def catalogue(self) -> dict[str, Kind]:
        """The columns that a study may use."""

    def restrict(self, columns: Iterable[str] | None, patient: str | None = None) -> Dataset:
        """As if there were no other columns. The patient id groups rows and is no column."""

    def split(self, column: str) -> dict[str, Dataset]:
        """A data set for each of the column's values."""

    def tell(self, question: TableQuestion, limits: Limits = UNGUARDED) -> TableRelease: ...

    def design(self, plan: Plan, site: str = "") -> Design: ...

    def new_rows(self, plan: Plan, site: str | None = None) -> NewRows:
        """Every row or observation in the data's order. Needs no response, applies no `where`."""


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


def load(path: Path | str, **settings: Any) -> Dataset:
    """A data file, a folder of Parquet parts, or a TOML source file. See Source for settings."""
    path = Path(path).absolute()
    with _naming(path):
        source = Source.at(path, settings)
        if source.path is not None and not source.path.exists():
            raise DataError("there is no such file", f"Looked for {source.path.absolute()}.")
        if source.path is not None and source.path.suffix.lower() == ".npz":
            return _read_arrays(source.path)
        from fedfit_client.data import readers
        from fedfit_client.data import tabular as dataset

        return dataset.TableDataset(readers.read(path.name, source))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path.name}: it cannot be read", str(error)) from None
    except DataError as error:
        raise DataError(f"{path.name}: {error}", error.private) from None


def from_frame(frame: object) -> Dataset:
    """A pandas, Polars or Arrow table, or a dict of columns."""
    from fedfit_client.data.readers.frame import read
    from fedfit_client.data.tabular import TableDataset

    return TableDataset(read("the data frame", frame))


def name_of(path: Path | str) -> str:
    return Path(Path(path).absolute().name.removesuffix(".gz")).stem


def stamp(path: Path | str) -> Hashable:
    """Cheap, and different whenever `load` might give other data."""
    with _naming(Path(path)):
        source = Source.at(Path(path), {})
    if source.path is None:
        return file_stamp(path), int(time.monotonic() // source.refresh)
    # SQLite keeps recent changes in a log beside its file.
    files = [path, source.path, f"{source.path}-wal", *sorted(source.path.rglob("*"))]
    return tuple(map(file_stamp, files))


def _read_arrays(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names = {name.lower(): name for name in archive}
            x, y = (np.asarray(archive[names[k]]) if k in names else None for k in "xy")
    except ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error:
        raise DataError("it is not an archive of numeric arrays, as numpy.savez writes") from None
    if x is None or x.ndim not in (2, 3) or not x.size:
        raise DataError("it must hold an array X of shape (n, d) or (n, p, q), with n above 0")
    if y is not None and y.shape not in ((len(x),), (len(x), 1)):
        raise DataError(f"y must have one number for each row of X, but has shape {y.shape}")
    digest = hashlib.sha256(repr(x.shape).encode())

    def numbers(name: str, array: np.ndarray) -> Array:
        if array.dtype.kind not in "biuf":
            raise DataError(f"{name} holds {array.dtype}, not real numbers")
        array = np.ascontiguousarray(array, np.float64)
        if not np.isfinite([array.min(), array.max()]).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise DataError(f"{name} holds NaN or infinity", f"The first is in {name}[{row}].")
        digest.update(array.data)
        return array

    x, y = numbers("X", x), None if y is None else numbers("y", y).ravel()
    return Arrays(x, y, digest.hexdigest()[:16])

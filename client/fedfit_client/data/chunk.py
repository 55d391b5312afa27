"""Some rows of a table, and the places where rows are kept."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol

import numpy as np
import pyarrow as pa

from fedfit_client.data import arrow, cells
from fedfit_client.data.kinds import ColumnType
from fedfit_common import dates
from fedfit_common.errors import DataError
from fedfit_common.labels import canonical
from fedfit_common.schema import Array, Indices

type Batch = tuple[Indices, dict[str, pa.Array]]
"""Ascending row numbers, and tidy cells by column key."""

PATIENT = ""
"""The name under which a chunk holds the patient id, which no study can spell."""

_CODES = 2**62


class Part(Protocol):
    """Rows that can be read on their own, a few columns at a time."""

    @property
    def first(self) -> int:
        """The number of its first row in the table."""

    def read(self, keys: Sequence[str]) -> Iterator[Batch]: ...


def span(wanted: Indices, ids: Indices) -> slice:
    """The stretch of `wanted` that lies within the range of `ids`. Both ascend."""
    return slice(*np.searchsorted(wanted, [ids[0], ids[-1] + 1]))


@dataclass(frozen=True)
class Chunk:
    """Columns go by the names that the study uses."""

    ids: Indices
    columns: dict[str, pa.Array]
    types: dict[str, ColumnType]

    def take(self, rows: Indices) -> Chunk:
        """`rows` ascend."""
        if len(rows) == len(self.ids):
            return self
        indices = arrow.array(rows)
        columns = {name: column.take(indices) for name, column in self.columns.items()}
        return replace(self, ids=self.ids[rows], columns=columns)

    def present(self, name: str) -> np.ndarray:
        return arrow.vector(self.columns[name].is_valid())

    def complete(self, names: Sequence[str]) -> np.ndarray:
        """The rows that have all these columns, and any patient id."""
        whole = np.ones(len(self.ids), bool)
        for name in self.columns.keys() & {*names, PATIENT}:
            if self.columns[name].null_count:
                whole &= self.present(name)
        return whole

    def numbers(self, name: str) -> Array:
        return cells.numbers(self.columns[name], self.types[name].decimal)

    def written(self, name: str) -> cells.Labels:
        """The labels, with dates left as the source writes them."""
        type = self.types[name]
        return cells.labels(self.columns[name], type.decimal if type.kind == "number" else None)

    def labels(self, name: str) -> cells.Labels:
        """Dates are written as 2024-12-31. Times with a zone are in UTC."""
        codes, names = self.written(name)
        if self.types[name].kind == "date":
            names = [dates.written(dates.in_utc(moment)) for moment in self.moments(name, names)]
        return cells.Labels(codes, names)

    def moments(self, name: str, texts: list[str]) -> Iterator[datetime]:
        for text in texts:
            try:
                yield dates.parse(text, self.types[name].day_first)
            except ValueError:
                message = f"column {name!r} has a date or time that does not exist"
                raise DataError(message, f"It is {text!r}.") from None

    def codes(self, *names: str) -> Indices:
        """For each row, a hash of its labels in these columns that is the same in every run.

        Spelling counts only where it tells labels apart, so 007 is the patient 7 of a later export.
        """
        codes = np.zeros(len(self.ids), np.int64)
        for name in names:
            column, by_number = self.columns[name], not self.types[name].has_twins
            if by_number and not cells.is_text(column):
                labels = cells.labels(cells.as_floats(column))
            else:
                labels = self.written(name)
                labels = labels._replace(
                    names=[*map(canonical if by_number else str, labels.names)]
                )
            hashes = labels.spread([_hash(text) for text in labels.names], 0)
            codes = (codes * 0x5851F42D4C957F2D + hashes) % _CODES
        return codes


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) % _CODES


@dataclass(frozen=True)
class Selection:
    """The columns that a study reads. It is small, so it can travel to a cluster's workers."""

    keys: dict[str, str]
    types: dict[str, ColumnType]

    def chunks(self, part: Part) -> Iterator[Chunk]:
        for ids, columns in part.read(list(dict.fromkeys(self.keys.values()))):
            named = {name: self.types[name].known(columns[key]) for name, key in self.keys.items()}
            yield Chunk(ids, named, self.types)

    def only(self, names: Sequence[str]) -> Selection:
        return replace(self, keys={name: self.keys[name] for name in names})

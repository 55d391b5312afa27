"""A table of named columns, wherever its parts are kept."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import pyarrow as pa

from fedfit_client.data.chunk import PATIENT, Chunk, Part, Selection
from fedfit_client.data.cluster import Cluster
from fedfit_client.data.kinds import Types
from fedfit_common.errors import DataError
from fedfit_common.labels import fold, listing, suggestion
from fedfit_common.schema import Indices


@dataclass(frozen=True)
class Table:
    name: str
    version: str
    parts: Sequence[Part]
    names: dict[str, str]
    """For the key of each column that a study may use, its name."""
    types: Types
    memory: int
    cluster: Cluster | None = None
    categorical: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For the key of each column that the source declares a factor, any order of its levels."""
    patient: tuple[str, str] | None = None
    """The key and name of the patient id, which is not among `names`."""
    split_by: str | None = None
    """The key of the column that told this site's rows from the others'."""

    def over(self, parts: Sequence[Part]) -> Table:
        """The same columns with other cells, whose kinds are judged afresh."""
        if not parts:
            raise DataError("there are no data rows")
        types = replace(self.types, scan=partial(scan_columns, parts, self.cluster))
        return replace(self, parts=parts, types=types)

    def error(self, message: str, private: str = "") -> DataError:
        return DataError(f"{self.name}: {message}", private)

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for key, name in self.names.items():
            alike[fold(name)].append(key)
        return dict(alike)

    def find(self, name: str) -> list[str]:
        """The keys of the columns with this name or, failing that, this name in another case."""
        keys = self._alike.get(fold(name), [])
        return [key for key in keys if self.names[key] == name] or keys

    def key(self, name: str) -> str:
        keys = self.find(name)
        if len(keys) > 1:
            raise self.error(f"{len(keys)} columns are named {name!r}; rename all but one")
        if not keys:
            known = list(self.names.values())
            hint = suggestion(name, known) or f"the columns are {listing(known, 20)}"
            raise self.error(f"there is no column {name!r} to use; {hint}")
        return keys[0]

    def select(
        self, names: Iterable[str], may_be_id: Iterable[str] = (), codes: Iterable[str] = ()
    ) -> Selection:
        """These columns, and the patient id if there is one. In `codes`, spelling may matter."""
        keys = {}
        if self.patient is not None:
            key, own = self.patient
            keys = {PATIENT: key} | {name: key for name in may_be_id if fold(name) == fold(own)}
        keys |= {name: self.key(name) for name in names if name not in keys}
        types = self.types.of(list(keys.values()), {keys[name] for name in codes if name in keys})
        return Selection(keys, {name: types[key] for name, key in keys.items()})

    def scan[T](self, selection: Selection, function: Callable[[Chunk], T]) -> Iterator[T]:
        """The function's value on each chunk, in order, computed where the parts are."""
        for values in _map(partial(_apply, selection, function), self.parts, self.cluster):
            yield from values

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        """Each chunk in turn, read in this process."""
        for part in self.parts:
            yield from selection.chunks(part)


def _map[T](
    work: Callable[[Part], T], parts: Sequence[Part], cluster: Cluster | None
) -> Iterable[T]:
    return map(work, parts) if cluster is None else cluster.map(work, parts)


def _apply[T](selection: Selection, function: Callable[[Chunk], T], part: Part) -> list[T]:
    return [function(chunk) for chunk in selection.chunks(part)]


def scan_columns[T](
    parts: Sequence[Part],
    cluster: Cluster | None,
    keys: Sequence[str],
    function: Callable[[pa.Array, Indices], T],
) -> Iterator[dict[str, T]]:
    for found in _map(partial(_by_column, keys, function), parts, cluster):
        yield from found


def _by_column[T](
    keys: Sequence[str], function: Callable[[pa.Array, Indices], T], part: Part
) -> list[dict[str, T]]:
    return [{key: function(found[key], ids) for key in keys} for ids, found in part.read(keys)]

"""Each column as it was read, for the steward's own eyes."""

from dataclasses import dataclass, field

import numpy as np

from fedfit_client.data.chunk import Chunk, Selection
from fedfit_client.data.table import Table
from fedfit_common.labels import ordered
from fedfit_common.protocol.setup import Kind
from fedfit_common.study.plan import MAX_LEVELS

_WIDTH = 44


@dataclass
class Column:
    name: str
    kind: Kind
    doubt: str
    """Why a study cannot use it as it stands."""
    missing: int = 0
    low: float = np.inf
    high: float = -np.inf
    labels: set[str] = field(default_factory=set)

    def add(self, chunk: Chunk, key: str) -> None:
        self.missing += int((~chunk.present(key)).sum())
        if self.kind == "number":
            self.low = float(np.fmin.reduce(chunk.numbers(key), initial=self.low))
            self.high = float(np.fmax.reduce(chunk.numbers(key), initial=self.high))
        elif len(self.labels) <= MAX_LEVELS:
            self.labels.update(chunk.written(key).names)

    @property
    def values(self) -> str:
        if self.kind == "number":
            return f"{self.low:.6g} to {self.high:.6g}"
        size = f"over {MAX_LEVELS:,}" if len(self.labels) > MAX_LEVELS else f"{len(self.labels):,}"
        text = f"{size}: {' | '.join(ordered(self.labels))}" if self.labels else ""
        return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def overview(table: Table) -> tuple[int, list[Column]]:
    """The number of rows, and the columns."""
    types, columns, rows = table.types.of(list(table.names)), {}, 0
    for key, name in table.names.items():
        doubt = ""
        if len(table.find(name)) > 1:
            doubt = f"Several columns are named {name!r}."
        elif types[key].kind in ("mixed", "ambiguous"):
            doubt = "{}. {}".format(*types[key].complaint(name, ("number", "text")))
        columns[key] = Column(name, types[key].kind, doubt)
    for chunk in table.chunks(Selection({key: key for key in columns}, types)):
        rows += len(chunk.ids)
        for key, column in columns.items():
            column.add(chunk, key)
    return rows, list(columns.values())

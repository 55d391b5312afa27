"""A table's figures. Each is worked out from the rows that it declares."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedfit_client.release import Release
from fedfit_common.protocol.envelope import Facts
from fedfit_common.schema import Array, Indices


class Figure(NamedTuple):
    """How many `rows` there are and, over them, the sum and squares of any values."""

    name: str
    family: str
    """Figures of one family add up to one another. That of the study's own rows is empty."""
    rows: np.ndarray
    values: Array | None = None
    center: float = 0

    def sums(self, more: Iterable[tuple[Indices, float]] = ()) -> Array:
        """Its count, total and squares, and two flags. `more` counts rows so many more times."""
        sums = np.zeros(5)
        for rows, times in [(self.rows.nonzero()[0], 1.0), *more]:
            sums[0] += times * len(rows)
            if self.values is not None:
                x = self.values[rows] - self.center
                sums[1:3] += times * x.sum(), times * (x @ x)
        return sums

    @staticmethod
    def withheld(flag: float, small: bool) -> Array:
        return np.array([0, 0, 0, flag, flag * small])


@dataclass(frozen=True)
class Tabulation:
    ids: Indices
    patients: Indices | None
    figures: Callable[[], Iterator[Figure]]
    """Made afresh each time, since a wide table's would not fit into memory together."""
    names: dict[str, tuple[str, int]]
    """For each sum of the reply: which figures it lists, and which of their five numbers."""
    facts: Facts
    whole: bool = False
    """Whether the figures of a family would give away one that is withheld, so that all must be."""

    def release(self, weigh: Callable[[int, Figure], Array] | None = None) -> Release:
        found: dict[str, list[Array]] = {name: [] for name, _ in self.names.values()}
        for index, figure in enumerate(self.figures()):
            found[figure.name].append(weigh(index, figure) if weigh else figure.sums())
        sums = {
            key: np.reshape(found[name], (-1, 5))[:, place]
            for key, (name, place) in self.names.items()
        }
        single = {
            key: sums[key][0, ...] for key, (name, _) in self.names.items() if name in _SINGLE
        }
        return Release(sums | single, facts=self.facts)


_SINGLE = ("rows", "dropped")

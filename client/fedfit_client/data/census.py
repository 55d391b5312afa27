"""What all the rows of a table show of a study's columns, whichever rows the study uses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedfit_client.data import roles
from fedfit_client.data.chunk import PATIENT, Chunk
from fedfit_client.data.table import Table
from fedfit_common.labels import recoding, same_meaning
from fedfit_common.protocol.setup import Pattern
from fedfit_common.study.definition import Study

_FEW_LABELS = 50
_WIDEST_BOUNDS = 1e9
"""As a multiple of the column's usual size. Beyond it, scaling leaves too few digits."""
_PATTERNS: dict[tuple[int, ...], Pattern] = {
    (0,): "0",
    (0, 1): "0/1",
    (1, 2): "1/2",
    (-1, 1): "-1/1",
}
_OTHER = 3


@dataclass
class Census:
    """Of one chunk, or added up over several."""

    filled: Counter[str] = field(default_factory=Counter)
    """For each column, how many cells it has."""
    sizes: dict[str, float] = field(default_factory=dict)
    """For each column with bounds, the sum of its absolute values."""
    digits: dict[str, np.ndarray] = field(default_factory=dict)
    """For each column of whole numbers, how many are -1, 0, 1, 2 and anything else."""
    named: set[tuple[str, str]] = field(default_factory=set)
    """The columns and labels that conditions name."""
    met: set[tuple[str, str]] = field(default_factory=set)
    """Those of them that some row has."""
    alike: dict[tuple[str, str], str] = field(default_factory=dict)
    """For some of the others, a label that may mean the same."""

    @classmethod
    def of(cls, study: Study, named: set[tuple[str, str]], chunk: Chunk) -> Self:
        census = cls(named=named)
        for column, cells in chunk.columns.items():
            census.filled[column] = len(cells) - cells.null_count
            if (type := chunk.types[column]).kind == "number" and not type.has_fractions:
                x = chunk.numbers(column)
                counts = [np.count_nonzero(x == digit) for digit in range(-1, _OTHER)]
                census.digits[column] = np.array([*counts, census.filled[column] - sum(counts)])
        for column in study.bounds.keys() & chunk.columns.keys():
            census.sizes[column] = float(np.nansum(np.abs(chunk.numbers(column))))
        for column in {column for column, _ in named}:
            names, key = chunk.labels(column).names, study.level_key(column)
            own = set(map(key, names))
            others = [name for name in names[:_FEW_LABELS] if (column, name) not in named]
            for text in (text for other, text in named if other == column):
                if key(text) in own:
                    census.met.add((column, text))
                elif alike := [name for name in others if same_meaning(name, text)]:
                    census.alike[column, text] = alike[0]
        return census

    def add(self, other: Census) -> None:
        self.filled.update(other.filled)
        self.sizes = {c: self.sizes.get(c, 0) + size for c, size in other.sizes.items()}
        self.digits = {c: self.digits.get(c, 0) + counts for c, counts in other.digits.items()}
        self.named, self.met = other.named, self.met | other.met
        self.alike |= other.alike

    @property
    def unmet(self) -> list[tuple[str, str]]:
        """The labels in conditions that no row has, as when one is mistyped."""
        return sorted(self.named - self.met)

    def patterns(self, least: int) -> dict[str, Pattern]:
        """Values are named only if each is in `least` rows."""
        patterns: dict[str, Pattern] = {}
        for column, counts in self.digits.items():
            found = tuple((counts.nonzero()[0] - 1).tolist())
            if {0, 2} <= set(found) and counts[1] + counts[3] >= least:
                patterns[column] = "0/1/2"
            elif found in _PATTERNS and counts[counts > 0].min() >= least:
                patterns[column] = _PATTERNS[found]
        patterns.pop(PATIENT, None)
        return patterns

    def check(self, table: Table, study: Study, variables: Sequence[str]) -> None:
        roles.require_filled(table, [column for column in variables if not self.filled[column]])
        if table.patient is not None and not self.filled[PATIENT]:
            raise table.error("the patient id column is wholly empty")
        for column, size in self.sizes.items():
            if (
                0
                < size * _WIDEST_BOUNDS
                < max(map(abs, study.bounds[column])) * self.filled[column]
            ):
                raise table.error(
                    f"the bounds of {column!r} are over a billion times its values, so scaling "
                    "would round those away; give bounds near its real range"
                )
        for column, text in self.unmet:
            if (own := self.alike.get((column, text))) and study.codes_of(column) != "keep":
                raise table.error(
                    f"column {column!r} has no label {text!r}, but has one that may mean the same. "
                    f"If it does, `recode` it in a source file. If not, set "
                    f'codes = {{ "{column}" = "keep" }} in the study',
                    f"The lines to add:\n{recoding(column, {own: text})}",
                )

"""The rows that a study uses: those that meet its criteria and are complete."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedfit_client.data import criteria, roles
from fedfit_client.data.census import Census
from fedfit_client.data.chunk import PATIENT, Chunk, Selection
from fedfit_client.data.design import distinct
from fedfit_client.data.layouts import layout_of
from fedfit_client.data.table import Table
from fedfit_common.labels import ordered
from fedfit_common.schema import Array, Indices
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import MAX_LEVELS


@dataclass(frozen=True)
class Cohort:
    """Each vector runs over the table's rows that meet the criteria, in their order."""

    selection: Selection
    ids: Indices
    usable: np.ndarray
    observations: Indices
    """What names the row's observation: its row number, or a hash of a matrix's key."""
    patients: Indices | None
    levels: dict[str, list[str]]
    """Among the usable rows. Cut short once there are more than MAX_LEVELS."""
    gaps: Counter[str]
    """For each column that a row needs, how many rows lack it."""
    census: Census
    groups: Indices | None
    """A hash of the label in the study's grouping column."""
    weights: Array | None

    @property
    def lost(self) -> np.ndarray:
        """The rows of incomplete observations. A stray row does not make its own incomplete."""
        if self.observations is self.ids:
            return ~self.usable
        return ~np.isin(self.observations, self.observations[self.usable])

    def size(self, rows: np.ndarray) -> int:
        """How many patients, or else observations, these rows are."""
        units = self.observations if self.patients is None else self.patients
        return int(rows.sum()) if units is self.ids else distinct(units[rows])

    def members(self, rows: np.ndarray) -> tuple[Indices, Indices | None]:
        """The ascending ids of these rows' observations, and their patients."""
        if self.observations is not self.ids:
            rows = rows.nonzero()[0][np.unique(self.observations[rows], return_index=True)[1]]
        return self.observations[rows], None if self.patients is None else self.patients[rows]


@dataclass(frozen=True)
class _Piece:
    vectors: dict[str, np.ndarray]
    levels: dict[str, set[str]]
    gaps: dict[str, int]
    census: Census


def select(table: Table, study: Study, rest: tuple[str, ...]) -> Cohort:
    selection = roles.select(table, study, rest, study.touches(rest))
    factors, role = roles.check(table, selection, study, rest), study.roles(rest)
    used = role.columns if study.has_model else []
    filled = set(role.fillable) - set(factors) if study.fills_gaps else set()
    needed = [column for column in used if column not in filled]
    texts = {
        (c.column, v.text) for c in study.comparisons(rest) for v in c.values if v.kind == "text"
    }

    pieces, levels = [], {factor: set[str]() for factor in factors}
    gaps, census = Counter[str](), Census()
    for piece in table.scan(selection, partial(_piece, study, needed, factors, texts)):
        gaps.update(piece.gaps)
        census.add(piece.census)
        pieces.append(piece.vectors)
        for factor, found in levels.items():
            found |= piece.levels[factor] if len(found) <= MAX_LEVELS else set()
    census.check(table, study, used)

    vectors = {key: np.concatenate([piece.pop(key) for piece in pieces]) for key in [*pieces[0]]}
    observations, usable = layout_of(study).gather(table, vectors, levels)
    named = {
        factor: ordered(found, table.categorical.get(selection.keys[factor], ()))
        for factor, found in levels.items()
    }
    if role.outcome is not None:
        roles.require_binary(table, role.outcome, named[role.outcome])
    ids, patients, groups = vectors["ids"], vectors.get("patients"), vectors.get("groups")
    weights = vectors.get("weights")
    return Cohort(
        selection, ids, usable, observations, patients, named, gaps, census, groups, weights
    )


def _piece(
    study: Study,
    needed: Sequence[str],
    factors: Sequence[str],
    named: set[tuple[str, str]],
    chunk: Chunk,
) -> _Piece:
    census, chunk = Census.of(study, named, chunk), criteria.eligible(study, chunk)
    gaps = {column: chunk.columns[column].null_count for column in needed}
    vectors = {"ids": chunk.ids, "usable": chunk.complete(needed)}
    if PATIENT in chunk.columns:
        vectors["patients"] = chunk.codes(PATIENT)
    if (group := study.group) is not None:  # the whole site has no column, and so one code
        vectors["groups"] = chunk.codes(*filter(None, [group]))
    if study.weights:
        vectors["weights"] = chunk.numbers(study.weights)
        vectors["usable"] &= vectors["weights"] != 0
    placed = layout_of(study).locate(chunk, vectors)
    levels = {}
    for factor in factors:
        codes, names = chunk.labels(factor)
        used = np.unique(codes[placed & (codes >= 0)])[: 2 * MAX_LEVELS]
        levels[factor] = {names[code] for code in used}
    return _Piece(vectors, levels, gaps, census)

"""The sketches of all that has left a site. A new one is judged against the nearest few."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from fedfit_client.privacy.state import State
from fedfit_common.schema import Array

type Kind = Literal["group", "weights", "hidden"]
"""Rows or a column; a statistic's weights; and weights as they were before cover hid a patient."""

_SIGNATURE = 32


class Entry(NamedTuple):
    key: str
    kind: Kind
    sketch: Array
    audience: str
    """Names the sites whose sums were added to it before anyone could read them."""
    criteria: str = ""
    """Names the rows that weights are over, or the criteria of a group unless they are plain."""
    leans: bool = False
    """Whether it singles out a patient here, whom other sites' patients hid."""
    shield: float = 0
    """If it hid a patient of another site, this site's share of its patients."""
    about: str = ""
    """The column that a level's sums are about, or the question that weights answered."""


@dataclass(frozen=True)
class Exposure:
    """What has left from one data set since its last reset."""

    dataset: str
    replies: int
    covered: int
    criteria: int
    probes: int


class Window:
    """One for all of a site's data sets, so that a copy or a new name starts no fresh record.

    Sketches stay on disk. Memory holds a short signature of each, by which to search.
    """

    def __init__(self, state: State) -> None:
        self.db = state.db
        self._indices = {kind: _Index() for kind in get_args(Kind.__value__)}
        query = "SELECT id, kind, sketch, criteria, about FROM sketches ORDER BY id"
        for id, kind, data, criteria, about in self.db.execute(query):
            self._indices[kind].add(id, np.frombuffer(data, "<f8"), "" if criteria else about)

    @property
    def groups(self) -> int:
        """Changes with each new group."""
        return self._indices["group"].count

    def about(self, key: str) -> str | None:
        """None if no such sketch has left."""
        row = self.db.execute("SELECT about FROM sketches WHERE key = ?", [key]).fetchone()
        return None if row is None else str(row[0])

    def nearest(
        self,
        kind: Kind,
        sketch: Array,
        count: int,
        but: Collection[str],
        about: Collection[str] | None = None,
    ) -> list[Entry]:
        """`about` leaves out plain levels of other columns."""
        topics = None if about is None else [hash(column) for column in ("", *about)]
        ids = self._indices[kind].nearest(sketch, count, topics)
        rows = self.db.execute(
            "SELECT key, sketch, audience, criteria, leans, shield, about FROM sketches "
            f"WHERE id IN ({','.join('?' * len(ids))}) ORDER BY id",
            ids,
        )
        return [
            Entry(key, kind, np.frombuffer(data, "<f8"), *rest)
            for key, data, *rest in rows
            if key not in but
        ]

    def add(self, dataset: str, entries: Iterable[Entry]) -> None:
        """Within the caller's transaction."""
        for entry in entries:
            row = entry._replace(sketch=entry.sketch.astype("<f8"))
            [id] = self.db.execute(
                "INSERT INTO sketches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET leans = excluded.leans, about = excluded.about, "
                "shield = excluded.shield RETURNING id",
                [dataset, *row],
            ).fetchone()
            self._indices[entry.kind].add(id, entry.sketch, "" if entry.criteria else entry.about)

    def remove(self, keys: Iterable[str]) -> None:
        self.db.executemany("DELETE FROM sketches WHERE key = ?", ([key] for key in keys))


class _Index:
    def __init__(self) -> None:
        self.count = 0
        self._rows = np.zeros((64, 2), np.int64)
        """Ascending ids, and the hash of what each is about."""
        self._signatures = np.zeros((64, _SIGNATURE), np.float32)

    def add(self, id: int, sketch: Array, about: str) -> None:
        if self.count and id <= self._rows[self.count - 1, 0]:
            return
        if self.count == len(self._rows):
            self._rows = np.tile(self._rows, (2, 1))
            self._signatures = np.tile(self._signatures, (2, 1))
        self._rows[self.count], self._signatures[self.count] = (id, hash(about)), _signature(sketch)
        self.count += 1

    def nearest(self, sketch: Array, count: int, topics: list[int] | None) -> list[int]:
        ids, about = self._rows[: self.count].T
        likeness = np.abs(self._signatures[: self.count] @ _signature(sketch))
        if topics is not None:
            ids, likeness = ids[relevant := np.isin(about, topics)], likeness[relevant]
        if count < len(ids):
            ids = ids[np.argpartition(likeness, -count)[-count:]]
        return [*map(int, ids)]


def _signature(sketch: Array) -> np.ndarray:
    folded = sketch.reshape(-1, _SIGNATURE).sum(axis=0)
    return np.asarray(folded / (np.linalg.norm(folded) or 1), np.float32)


def exposures(state: State) -> list[Exposure]:
    query = (
        "SELECT name, replies, covered, count(text), coalesce(sum(probes), 0) FROM datasets "
        "LEFT JOIN recent_criteria ON dataset = name AND about = '' GROUP BY name"
    )
    return [Exposure(*row) for row in state.db.execute(query)]


def reset(state: State, dataset: str) -> None:
    """A running site finds nothing behind its signatures."""
    with state.db as db:
        for table in ("sketches", "criteria", "history"):
            db.execute(f"DELETE FROM {table} WHERE dataset = ?", [dataset])
        db.execute("UPDATE datasets SET replies = 0, covered = 0 WHERE name = ?", [dataset])

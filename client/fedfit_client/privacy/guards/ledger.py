"""All that a site has released from one data set, across studies and restarts."""

import json

import numpy as np

from fedfit_client.privacy.guards.basis import Shelf, Trial, widen
from fedfit_client.privacy.guards.joint_basis import JointBasis
from fedfit_client.privacy.state import State
from fedfit_common.labels import fold
from fedfit_common.protocol import wire
from fedfit_common.schema import Array, Indices, Schema


class Rows(Schema):
    """A set of rows over which some columns were summed."""

    bits: bytes
    """One for each row that the ledger knew then."""
    columns: list[str]


class Entry(Schema):
    """One reply."""

    key: str
    version: str
    audience: list[str]
    """The keys of the sites whose replies were added to it before anyone could read them."""
    fitting: bool
    coordinates: Array
    """Of its weight vectors, in the basis."""
    row_sets: list[Rows]
    fills: dict[str, float]


class Cover(Schema):
    """A site that passed its guards only because this site's rows were counted too."""

    key: str
    name: str
    rows: bool
    """Whether it needed them to hide which rows it has."""


class Ledger:
    """Kept in memory; the state's history is only appended to, and read once."""

    def __init__(self, state: State, dataset: str, limit: float) -> None:
        self._db = state.db
        self._dataset = dataset
        with self._db:
            self._db.execute(
                "INSERT INTO ledgers (dataset, ceiling) VALUES (?, ?) "
                "ON CONFLICT DO UPDATE SET ceiling = excluded.ceiling",
                [dataset, limit],
            )
        self._epoch = self._stored_epoch()
        self.version: str | None = None
        self.entries: dict[str, Entry] = {}
        self.forgotten: list[str] = []
        """The keys of masked replies from before a reset, which other sites still count."""
        self.probes: set[str] = set()
        """Requests whose yes or no told something of the rows, and which used up no room."""
        self.covers: list[Cover] = []
        self.circle: frozenset[str] | None = None
        """The sites that were in the audience of every fit."""
        self.patients = self._ids = self._order = np.zeros(0, np.int64)
        self._basis = Shelf(0, state.folder)
        self._leverage = np.zeros(0)
        self._last_places = self._ids, self._ids
        self.joint = JointBasis()
        query = "SELECT kind, data FROM history WHERE dataset = ? AND epoch = ? ORDER BY rowid"
        for kind, data in self._db.execute(query, [dataset, self._epoch]):
            self._replay(kind, data)

    def was_reset(self) -> bool:
        return self._stored_epoch() != self._epoch

    def places(self, ids: Indices, patients: Indices | None) -> Indices:
        """Where these rows lie in the ledger's vectors. New rows go to the end."""
        if ids is not self._last_places[0]:
            if (new := ~np.isin(ids, self._ids)).any():
                fresh, first = np.unique(ids[new], return_index=True)
                units = fresh if patients is None else patients[new][first]
                arrivals = np.array([fresh, units], "<i8")
                with self._db:
                    self._append("arrivals", arrivals.tobytes())
                self._arrive(arrivals)
            self._last_places = (
                ids,
                self._order[np.searchsorted(self._ids, ids, sorter=self._order)],
            )
        return self._last_places[1]

    def other_fills(self, fills: dict[str, float]) -> dict[str, float]:
        """For each of these columns whose gaps were once filled with something else, that value."""
        used = (pair for entry in self.entries.values() for pair in entry.fills.items())
        earlier = [(fold(column), value) for column, value in used]
        return {
            column: value
            for column, fill in fills.items()
            for name, value in earlier
            if name == fold(column) and value != fill
        }

    def trial(self) -> Trial:
        return Trial(self._basis, self._leverage)

    def enter(self, entry: Entry, trial: Trial, joint: JointBasis | None) -> None:
        """Record a reply that is about to leave, with the joint basis if it has been checked."""
        with self._db:
            for direction in trial.added:
                self._append("direction", direction.astype("<f8", copy=False).tobytes())
            self._append(
                "entry", wire.encode(entry), entry.key if len(entry.audience) > 1 else None
            )
            self._summarise(
                replies=len(self.entries) + 1,
                own=trial.leverage.max(initial=0),
                probes=len(self.probes - {entry.key}),
                version=entry.version,
                **({"joint": joint.leverage.max(initial=0)} if joint else {}),
            )
        for direction in trial.added:
            self._basis.add(direction)
        self._leverage = widen(trial.leverage, len(self._ids))
        self._remember(entry)
        if joint or entry.key in self.joint.keys:  # in which this site's part then stood as zero
            self.joint = joint or JointBasis()

    def probe(self, key: str) -> None:
        """Taken back if the reply with this key leaves after all."""
        if key not in self.probes:
            with self._db:
                self._append("probe", key.encode())
                self._summarise(probes=len(self.probes) + 1)
            self.probes.add(key)

    def cover(self, covers: list[Cover]) -> None:
        if covers := [cover for cover in covers if cover not in self.covers]:
            names = json.dumps(sorted({cover.name for cover in self.covers + covers}))
            with self._db:
                for cover in covers:
                    self._append("cover", wire.encode(cover))
                self._summarise(covers=names)
            self.covers += covers

    def _summarise(self, **figures: object) -> None:
        """For the steward's commands, which need not read the history."""
        columns = ", ".join(f"{name} = ?" for name in figures)
        query = f"UPDATE ledgers SET {columns} WHERE dataset = ? AND epoch = ?"
        self._db.execute(query, [*figures.values(), self._dataset, self._epoch])

    def _stored_epoch(self) -> int:
        query = "SELECT epoch FROM ledgers WHERE dataset = ?"
        return int(self._db.execute(query, [self._dataset]).fetchone()[0])

    def _append(self, kind: str, data: bytes, key: str | None = None) -> None:
        row = [self._dataset, self._epoch, kind, data, key]
        self._db.execute("INSERT INTO history VALUES (?, ?, ?, ?, ?)", row)

    def _replay(self, kind: str, data: bytes) -> None:
        match kind:
            case "arrivals":
                self._arrive(np.frombuffer(data, "<i8").reshape(2, -1))
            case "direction":
                direction = np.frombuffer(data, "<f8")
                self._basis.add(direction)
                self._leverage[: len(direction)] += direction * direction
            case "entry":
                self._remember(wire.decode(Entry, data))
            case "forgotten":
                self.forgotten.append(data.decode())
            case "probe":
                self.probes.add(data.decode())
            case "cover":
                self.covers.append(wire.decode(Cover, data))

    def _arrive(self, arrivals: Indices) -> None:
        """The ids of rows that the ledger had not met, and below them their patients."""
        self._ids = np.append(self._ids, arrivals[0])
        self.patients = np.append(self.patients, arrivals[1])
        self._order = np.argsort(self._ids, kind="stable")
        self._leverage = widen(self._leverage, len(self._ids))

    def _remember(self, entry: Entry) -> None:
        self.entries[entry.key], self.version = entry, entry.version
        self.probes.discard(entry.key)
        if entry.fitting:
            audience = frozenset(entry.audience)
            self.circle = audience if self.circle is None else self.circle & audience

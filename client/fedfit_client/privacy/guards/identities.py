"""Who a row is about: its patient id or, without one, the row's own contents."""

import json

import numpy as np

from fedfit_client.data.dataset import Dataset
from fedfit_client.data.hashing import MAX_COLUMNS
from fedfit_client.digests import digest
from fedfit_client.privacy.guards.patients import Patients
from fedfit_client.privacy.state import State
from fedfit_common.schema import Indices


class Identities:
    def __init__(self, state: State) -> None:
        self._db, self._secret = state.db, digest("sketches", state.secret.hex())
        self._latest: dict[str, tuple[str, Indices, Indices]] = {}

    def enter(self, name: str) -> None:
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO datasets (name) VALUES (?)", [name])

    def patients(
        self, name: str, dataset: Dataset, ids: Indices, codes: Indices | None
    ) -> Patients:
        if codes is None:
            version, known, prints = self._latest.get(name, ("", ids, ids))
            if not version or version != dataset.version:
                known, prints = dataset.fingerprints(self._columns(name, dataset))
                self._latest[name] = dataset.version, known, prints
            # A matrix's observations are no rows, and their ids are hashes already.
            places = np.searchsorted(known, ids).clip(max=len(known) - 1)
            codes = np.where(known[places] == ids, prints[places], ids)
        return Patients(codes, self._secret)

    def _columns(self, name: str, dataset: Dataset) -> list[str]:
        """Those of the first export, so that a new column makes no new patients."""
        first = json.dumps([*dataset.catalogue()][:MAX_COLUMNS])
        with self._db:
            query = "UPDATE datasets SET columns = coalesce(columns, ?) WHERE name = ?"
            [columns] = self._db.execute(f"{query} RETURNING columns", [first, name]).fetchone()
        return list(json.loads(columns))

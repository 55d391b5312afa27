"""Takes into the window what release 0.1.0 recorded: whole weight vectors, by row number.

That waits until the data set is next used, because rows are now known by their contents.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fedfit_client.digests import digest
from fedfit_client.privacy.guards.groups import key_of
from fedfit_client.privacy.guards.patients import BUCKETS, Patients
from fedfit_client.privacy.guards.window import Entry, Window
from fedfit_common.protocol import wire
from fedfit_common.schema import Array, Indices


def adopt(
    window: Window, dataset: str, patients_of: Callable[[Indices, Indices | None], Patients]
) -> None:
    query = "SELECT data FROM history WHERE dataset = ? AND kind = ? ORDER BY rowid"

    def records(kind: str) -> Iterator[bytes]:
        return (data for [data] in window.db.execute(query, [dataset, kind]))

    if not (
        arrivals := [np.frombuffer(data, "<i8").reshape(2, -1) for data in records("arrivals")]
    ):
        return
    ids, units = np.hstack(arrivals)
    patients = patients_of(ids, None if (ids == units).all() else units)

    def sketch(weights: np.ndarray) -> Array:
        return patients.sketch(np.pad(weights[: len(ids)], (0, max(len(ids) - len(weights), 0))))

    basis = np.reshape(
        [sketch(np.frombuffer(d, "<f8")) for d in records("direction")], (-1, BUCKETS)
    )
    shields, entries = any(records("cover")), []
    for reply in map(wire.unpack, records("entry")):
        audience, coordinates = digest(*reply["audience"]), reply["coordinates"]
        shield = shields * (len(reply["audience"]) > 1) / len(reply["audience"])
        for rows in reply["row_sets"]:
            found = sketch(np.unpackbits(np.frombuffer(rows["bits"], np.uint8)))
            entries.append(
                Entry(key_of(found, audience, "", ""), "group", found, audience, shield=shield)
            )
        for found in coordinates @ basis[: coordinates.shape[1]]:
            entries.append(Entry(key_of(found, audience), "weights", found, audience))
    with window.db as db:
        window.add(dataset, entries)
        db.execute("DELETE FROM history WHERE dataset = ?", [dataset])

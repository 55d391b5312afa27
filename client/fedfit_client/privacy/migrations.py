"""The steps that bring a site's state from each format to the next. Add steps; never change one.

All that are due run in one transaction, which `executescript` or a commit would end.
"""

import json
import secrets
from collections.abc import Callable
from sqlite3 import Connection

from fedfit_client.digests import digest
from fedfit_common.study.definition import Study

_DEFAULTS_IN_FORMAT_1 = {
    "loss": "huber",
    "quantile": 0.5,
    "threshold": "auto",
    "bandwidth": "auto",
    "penalty": "auto",
    "alpha": None,
    "method": "newton",
    "missing": "drop",
}
"""Taken as unset, even if a later release spells the same default in another way."""


def _create(db: Connection) -> None:
    db.execute("CREATE TABLE identity (one INTEGER PRIMARY KEY CHECK (one = 1), secret BLOB)")
    db.execute("INSERT INTO identity VALUES (1, ?)", [secrets.token_bytes(32)])
    db.execute(
        "CREATE TABLE studies "
        "(id TEXT PRIMARY KEY, proposal TEXT, asked REAL, decision TEXT, until REAL, note TEXT)"
    )
    db.execute(
        "CREATE TABLE ledgers (dataset TEXT PRIMARY KEY, epoch INTEGER DEFAULT 0, "
        "replies INTEGER DEFAULT 0, own REAL DEFAULT 0, joint REAL, ceiling REAL, "
        "covers TEXT DEFAULT '[]', probes INTEGER DEFAULT 0, version TEXT)"
    )
    db.execute("CREATE TABLE history (dataset TEXT, epoch INTEGER, kind TEXT, data BLOB, key TEXT)")


def _identify_studies_by_their_set_keys(db: Connection) -> None:
    """Format 1 spelled out every key. Its ids stay as `first_id`, since the audit log has them."""
    db.execute("ALTER TABLE studies ADD first_id TEXT")
    # If two studies are now the same one, a rejection takes the id.
    query = "SELECT id, proposal FROM studies ORDER BY decision != 'rejected'"
    for old, text in db.execute(query).fetchall():
        proposal = json.loads(text)
        for key, default in _DEFAULTS_IN_FORMAT_1.items():
            if proposal["study"][key] == default:
                del proposal["study"][key]
        study = Study.model_validate(proposal["study"])
        db.execute(
            "UPDATE OR IGNORE studies SET id = ?, proposal = ?, first_id = id WHERE id = ?",
            [digest(study, proposal["dataset"], *proposal["columns"]), json.dumps(proposal), old],
        )


def _keep_a_window(db: Connection) -> None:
    """`history` stays until each data set is next used, when the window adopts it."""
    db.execute(
        "CREATE TABLE sketches (id INTEGER PRIMARY KEY AUTOINCREMENT, dataset TEXT, "
        "key TEXT UNIQUE, kind TEXT, sketch BLOB, audience TEXT, criteria TEXT, leans INTEGER, "
        "shield REAL, about TEXT)"
    )
    db.execute(
        "CREATE TABLE criteria (dataset TEXT, about TEXT, text TEXT, asked REAL, probes INTEGER, "
        "PRIMARY KEY (dataset, about, text))"
    )
    db.execute(
        "CREATE VIEW recent_criteria AS SELECT * FROM criteria "
        "WHERE asked > CAST(strftime('%s', 'now', '-1 year') AS REAL)"
    )
    db.execute(
        "CREATE TABLE datasets (name TEXT PRIMARY KEY, "
        "replies INTEGER DEFAULT 0, covered INTEGER DEFAULT 0, columns TEXT)"
    )
    db.execute("INSERT INTO datasets (name, replies) SELECT dataset, replies FROM ledgers")
    db.execute(
        "DELETE FROM history WHERE (dataset, epoch) NOT IN (SELECT dataset, epoch FROM ledgers)"
    )
    db.execute("DROP TABLE ledgers")


STEPS: list[Callable[[Connection], None]] = [
    _create,
    _identify_studies_by_their_set_keys,
    _keep_a_window,
]
"""A state's format is the number of steps that it has been through."""

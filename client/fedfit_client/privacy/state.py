"""What a site remembers across restarts, in one SQLite file that the steward's commands share."""

import secrets
import sqlite3
from pathlib import Path

from fedfit_common.errors import SettingsError

FORMAT = 1
FILE = "site.db"

_TABLES = """
CREATE TABLE IF NOT EXISTS identity (one INTEGER PRIMARY KEY CHECK (one = 1), secret BLOB);
CREATE TABLE IF NOT EXISTS studies (
    id TEXT PRIMARY KEY, proposal TEXT, asked REAL, decision TEXT, until REAL, note TEXT
);
CREATE TABLE IF NOT EXISTS ledgers (
    dataset TEXT PRIMARY KEY, epoch INTEGER DEFAULT 0, replies INTEGER DEFAULT 0,
    own REAL DEFAULT 0, joint REAL, ceiling REAL, covers TEXT DEFAULT '[]',
    probes INTEGER DEFAULT 0, version TEXT
);
CREATE TABLE IF NOT EXISTS history (dataset TEXT, epoch INTEGER, kind TEXT, data BLOB, key TEXT);
"""


class State:
    """Without a folder it lasts as long as the process. One thread at a time may use it."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        if folder:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / FILE).touch(mode=0o600)
        path = folder / FILE if folder else ":memory:"
        self.db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        try:
            self._prepare()
        except sqlite3.DatabaseError as error:
            raise SettingsError(f"cannot use the site's state in {path}: {error}") from None

    def _prepare(self) -> None:
        [version] = self.db.execute("PRAGMA user_version").fetchone()
        if version not in (0, FORMAT):
            raise sqlite3.DatabaseError(f"it has format {version}; this fedfit reads {FORMAT}")
        self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if not version:
            self.db.executescript(_TABLES)
            with self.db:
                secret = secrets.token_bytes(32)
                self.db.execute("INSERT OR IGNORE INTO identity VALUES (1, ?)", [secret])
                self.db.execute(f"PRAGMA user_version = {FORMAT}")

    @property
    def secret(self) -> bytes:
        """The private key of the site's masks."""
        return bytes(self.db.execute("SELECT secret FROM identity").fetchone()[0])

    def close(self) -> None:
        self.db.close()

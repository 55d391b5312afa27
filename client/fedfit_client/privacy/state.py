"""What a site remembers across restarts, in one SQLite file that the steward's commands share."""

import sqlite3
from pathlib import Path

from fedfit_client.privacy.migrations import STEPS
from fedfit_common.errors import SettingsError
from fedfit_common.service.files import keep_whole, private_folder

FORMAT = len(STEPS)
FILE = "site.db"


class State:
    """Without a folder it lasts as long as the process. One thread at a time may use it.

    Each commit waits for the disk, so record all that one reply releases in one transaction.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        if folder:
            private_folder(folder)
            (folder / FILE).touch(mode=0o600)
        path = folder / FILE if folder else ":memory:"
        try:
            self.db = sqlite3.connect(path, timeout=60, check_same_thread=False)
            self._migrate()
        except sqlite3.DatabaseError as error:
            raise SettingsError(f"cannot use the site's state in {path}: {error}") from None

    def _migrate(self) -> None:
        if (found := self._format()) > FORMAT:
            raise sqlite3.DatabaseError(f"it has format {found}, from a newer fedfit: upgrade")
        keep_whole(self.db)
        if found < FORMAT:
            with self.db:
                self.db.execute("BEGIN IMMEDIATE")
                for step in STEPS[self._format() :]:  # another process may have been quicker
                    step(self.db)
                self.db.execute(f"PRAGMA user_version = {FORMAT}")

    def _format(self) -> int:
        return int(self.db.execute("PRAGMA user_version").fetchone()[0])

    @property
    def secret(self) -> bytes:
        """The private key of the site's masks."""
        return bytes(self.db.execute("SELECT secret FROM identity").fetchone()[0])

    def close(self) -> None:
        self.db.close()

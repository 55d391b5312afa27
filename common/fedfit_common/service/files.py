"""Files that hold secrets or state."""

import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedfit_common.errors import SettingsError
from fedfit_common.paths import exists, sync_folder


def private_folder(folder: Path) -> None:
    """Make it if need be, for its owner alone."""
    new = [path for path in (folder, *folder.parents) if not exists(path)]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in new:
        sync_folder(path.parent)


def write_private(path: Path, text: str) -> None:
    """Replace the file whole or not at all, readable by its owner alone."""
    private_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    os.replace(draft, path)
    sync_folder(path.parent)


def keep_whole(database: sqlite3.Connection) -> None:
    """After each commit, all of it is on the disk and in the database's own file.

    A write-ahead file would be quicker, but people back up the file that they know, without it.
    """
    database.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL")


@contextmanager
def sole_use(state: Path) -> Iterator[None]:
    """Two services on one state folder would each miss what the other has done."""
    with (state / "serving.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SettingsError(f"another service is using {state}: give --state") from None
        yield


def in_use(state: Path) -> bool:
    try:
        with sole_use(state):
            return False
    except SettingsError:
        return True

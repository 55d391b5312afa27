"""Whether a file is there, and making sure that it stays there."""

import errno
import os
from pathlib import Path


def exists(path: Path) -> bool:
    """Raises where it may not look. `Path.exists` would call such a file absent."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def sync_folder(folder: Path) -> None:
    """A new or renamed file survives a power cut only once its folder is on the disk too."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL):  # Windows and some shares cannot
            raise

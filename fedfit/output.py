"""Files that fedfit writes for the analyst."""

import os
import uuid
from pathlib import Path

from fedfit_common.paths import sync_folder


def write(path: Path | str, text: str) -> None:
    """All or nothing: a crash or a full disk leaves the file as it was."""
    target = Path(path)
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        target.write_bytes(text.encode())
        return
    target = target.resolve()
    partial = target.with_name(f".fedfit-{uuid.uuid4().hex}")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)

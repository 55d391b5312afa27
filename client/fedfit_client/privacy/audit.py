"""The append-only record of all that a site was asked, decided and let out.

`audit.log` has one JSON object a line. Each ends in `hash`: the SHA-256 of the previous line's
hash and of this line up to that field. A chain cannot show that its end was cut off, so
`audit.head` keeps the last entry's number and hash, and the log's length at that point. Only the
log waits for the disk, so after a power cut the head may be behind it, and never ahead.
"""

import fcntl
import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from fedfit_common.errors import SettingsError
from fedfit_common.paths import exists, sync_folder
from fedfit_common.service.files import private_folder

FORMAT = 1
LOG, HEAD = "audit.log", "audit.head"

_HASH_FIELD = b', "hash": "'
_HEAD_BYTES = 128

type Entry = dict[str, Any]


class Head(NamedTuple):
    number: int = 0
    hash: str = "0" * 64
    size: int = 0


def fingerprint(body: bytes) -> dict[str, Any]:
    """The size and digest of what leaves."""
    return {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}


def _seal(previous: str, start: bytes) -> tuple[str, bytes]:
    """The hash that follows `previous`, and the whole line that begins with `start`."""
    digest = hashlib.sha256(previous.encode() + start).hexdigest()
    return digest, b'%b%b%b"}\n' % (start, _HASH_FIELD, digest.encode())


def _follows(previous: str, line: bytes) -> str | None:
    """The line's hash, if it is the sound successor of `previous`."""
    digest, expected = _seal(previous, line.rpartition(_HASH_FIELD)[0])
    return digest if line == expected else None


def _parse_head(data: bytes) -> Head | None:
    try:
        version, number, digest, size = data.decode().split()
        head = Head(int(number), digest, int(size))
    except ValueError:
        return None
    if version != str(FORMAT):
        raise SettingsError(f"the audit log has format {version}; this fedfit reads {FORMAT}")
    return head


class AuditLog:
    """Any number of threads and processes may append. With `sync`, each entry waits for the disk;
    otherwise the operating system holds it, which is enough unless the machine itself fails."""

    def __init__(self, directory: Path, sync: bool = True) -> None:
        private_folder(directory)
        flags = os.O_RDWR | os.O_CREAT
        self._log = os.open(directory / LOG, flags | os.O_APPEND, 0o600)
        self._head = os.open(directory / HEAD, flags, 0o600)
        sync_folder(directory)
        self._sync = sync
        self._lock = threading.Lock()

    def append(self, event: str, **fields: Any) -> Head:
        with self._exclusive():
            size = os.fstat(self._log).st_size
            head, separator = self._last(size)
            time = datetime.now(UTC).isoformat(timespec="milliseconds")
            entry = {"format": FORMAT, "n": head.number + 1, "time": time, "event": event} | fields
            digest, line = _seal(head.hash, json.dumps(entry).encode()[:-1])
            line = separator + line
            if os.write(self._log, line) < len(line):
                os.ftruncate(self._log, size)
                raise OSError("the disk has no room for the audit log")
            if self._sync:
                os.fsync(self._log)
            head = Head(head.number + 1, digest, size + len(line))
            text = f"{FORMAT} {head.number} {head.hash} {head.size}".ljust(_HEAD_BYTES - 1)
            os.pwrite(self._head, f"{text}\n".encode(), 0)
            if head.number == 1:  # a log without any head counts as damaged
                os.fsync(self._head)
            return head

    def close(self) -> None:
        for descriptor in (self._log, self._head):
            os.fsync(descriptor)
            os.close(descriptor)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            fcntl.flock(self._head, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._head, fcntl.LOCK_UN)

    def _last(self, size: int) -> tuple[Head, bytes]:
        """What to chain to, and a newline if the log ends without one.

        It is the head rather than the log's last line, so that new entries never heal a cut.
        """
        head = _parse_head(os.pread(self._head, _HEAD_BYTES, 0)) or Head()
        if size == head.size:
            return head, b""
        beyond = os.pread(self._log, max(size - head.size, 0), head.size)
        # A crash or power cut left the head behind. Without any head, the log's end is unknown.
        for line in beyond.splitlines(keepends=True)[: None if head.number else 1]:
            if digest := _follows(head.hash, line):
                head = Head(head.number + 1, digest)
        return head, b"\n" if size and os.pread(self._log, 1, size - 1) != b"\n" else b""


@dataclass
class Verification:
    """Iterate to get the entries. After that, `faults` is empty if and only if the log is sound.

    `anchor` is a hash noted elsewhere earlier. It exposes even a rewrite of both files.
    """

    directory: Path
    anchor: str | None = None
    faults: list[str] = field(default_factory=list)
    last: Head = field(default_factory=Head)

    def __iter__(self) -> Iterator[Entry]:
        if not any(exists(self.directory / name) for name in (LOG, HEAD)):
            raise SettingsError(f"there is no audit log in {self.directory}")
        head, size = self._snapshot()
        if head is None and size:
            self.faults.append(f"{HEAD} is missing or damaged, so entries may have been cut off")
        wanted = {}
        if head:
            wanted[head.hash] = f"entry {head.number} is not there: the log was cut or rewritten"
        if self.anchor:
            wanted[self.anchor] = f"no sound entry has the hash {self.anchor}"
        for number, line in enumerate(self._lines(size), 1):
            try:
                entry = json.loads(line)
                this = Head(int(entry["n"]), str(entry["hash"]))
            except ValueError, KeyError, TypeError, OverflowError:
                self.faults.append(f"line {number} is not an entry")
                continue
            if _follows(self.last.hash, line):
                wanted.pop(this.hash, None)
            else:
                self.faults.append(f"line {number} was changed, or entries before it are gone")
            self.last = this
            yield entry
        self.faults.extend(wanted.values())

    def _snapshot(self) -> tuple[Head | None, int]:
        """The head and the log's length at one moment, although the site may be writing."""
        log, head = self.directory / LOG, self.directory / HEAD
        if not exists(head):
            return None, log.stat().st_size
        with head.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return _parse_head(file.read()), log.stat().st_size if exists(log) else 0

    def _lines(self, size: int) -> Iterator[bytes]:
        if size:
            with (self.directory / LOG).open("rb") as file:
                while file.tell() < size and (line := file.readline()):
                    yield line

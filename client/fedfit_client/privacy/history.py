"""The audit log as a steward reads it: newest first, and added up by study."""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fedfit_client.privacy.approval import Approvals
from fedfit_client.privacy.audit import LOG
from fedfit_common.errors import StudyError

BLOCK_BYTES = 2**18

type Lines = Iterator[tuple[int, bytes]]


class Entry(BaseModel):
    """The fields that most events share."""

    n: int
    time: datetime
    event: str
    approval: str | None = None
    """The study's short id."""
    study: str = ""
    """The run's id."""
    questions: list[str] = []
    masked: bool = False
    covered: bool = False
    bytes: int = 0
    cause: str = ""
    note: str = ""


def parse(line: bytes) -> Entry | None:
    """None for a damaged line, which verification reports."""
    try:
        return Entry.model_validate_json(line)
    except ValidationError:
        return None


def backwards(folder: Path, before: int | None = None) -> Lines:
    """The lines that start before an offset, each with its own. It reads no more than it gives."""
    with (folder / LOG).open("rb") as log:
        size = log.seek(0, os.SEEK_END)
        offset = end = size if before is None else min(before, size)
        rest = b""
        while end:
            start = log.seek(max(end - BLOCK_BYTES, 0))
            lines = (log.read(end - start) + rest).splitlines(keepends=True)
            rest, end = lines.pop(0) if start else b"", start
            for line in reversed(lines):
                offset -= len(line)
                yield offset, line


def about(ids: list[str], lines: Lines) -> Lines:
    """Quotes within a value are escaped, so an analyst's text cannot pose as this field."""
    wanted = re.compile(f'"approval": "({"|".join(map(re.escape, ids))})"'.encode())
    return (item for item in lines if wanted.search(item[1]))


@dataclass
class Released:
    """What has left for one study."""

    runs: set[str] = field(default_factory=set)
    questions: Counter[str] = field(default_factory=Counter)
    """How many replies answered each kind of question."""
    replies: int = 0
    masked: int = 0
    covered: int = 0
    refused: int = 0
    bytes: int = 0
    last: datetime | None = None

    def add(self, entry: Entry) -> None:
        if entry.event == "refused":
            self.refused += 1
        elif entry.event == "reply":
            self.runs.add(entry.study)
            self.questions.update(entry.questions)
            self.replies += 1
            self.masked += entry.masked
            self.covered += entry.covered
            self.bytes += entry.bytes
            self.last = entry.time


class Releases:
    """Each look reads only what the log has gained since the last."""

    def __init__(self, folder: Path) -> None:
        self._log = folder / LOG
        self._lock = threading.Lock()
        self._found: dict[str, Released] = {}
        self._offset, self._line = 0, b""
        self.ids: dict[str, str] = {}
        """Today's short id for each in the log, since an upgrade may have changed them."""

    def by_study(self, approvals: Approvals) -> dict[str, Released]:
        with self._lock, self._log.open("rb") as log:
            log.seek(self._offset - len(self._line))
            if log.read(len(self._line)) != self._line:  # the log was replaced, as by a backup
                self._found, self._offset, self._line = {}, log.seek(0), b""
            for line in log:
                if not line.endswith(b"\n"):
                    break
                if (entry := parse(line)) and entry.approval:
                    id = self._today(entry.approval, approvals)
                    if id not in self._found:
                        self._found[id] = Released()
                    self._found[id].add(entry)
                self._offset, self._line = self._offset + len(line), line
            return deepcopy(self._found)

    def _today(self, id: str, approvals: Approvals) -> str:
        if id not in self.ids:
            try:
                self.ids[id] = approvals.find(id).proposal.short_id
            except StudyError:  # site.db is older than the log; what left still counts
                self.ids[id] = id
        return self.ids[id]

"""Who may call this site, and how it joined its server. Kept in one file of the state folder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from fedfit_client.privacy.audit import AuditLog
from fedfit_common.errors import SettingsError, explain
from fedfit_common.service.bearer import digest, new_token
from fedfit_common.service.files import write_private

SERVER_LABEL = "server"
LINK_MINUTES = 15


class Token(BaseModel):
    sha256: str
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Enrolment(BaseModel):
    server: str
    url: str | None
    invitation: str
    """The hash of the one that was used."""
    token: str | None = Field(repr=False)
    """Kept only while this site has to present it: to enrol, and to dial out."""
    name: str | None = None
    """None until the server has confirmed."""


class Stored(BaseModel):
    format: Literal[1] = 1
    tokens: dict[str, Token] = {}
    enrolment: Enrolment | None = None
    applying: Enrolment | None = None
    """Written before the server is asked, so that a lost answer does not waste the invitation."""
    page: str | None = None
    """Where the steward's page was put at the last start."""
    link: Token | None = None
    """The one sign-in link to that page. It is no token for the API."""


class Credentials:
    """A running site sees at its next request what `fedfit site token` has changed."""

    def __init__(self, state: Path, audit: AuditLog) -> None:
        self._path = state / "credentials.json"
        self._audit = audit
        self._stamp: object = None
        self._digests: set[str] = set()

    def read(self) -> Stored:
        try:
            return Stored.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return Stored()
        except ValidationError as error:
            raise SettingsError(f"cannot use {self._path}: {explain(error)}") from None

    @contextmanager
    def edit(self) -> Iterator[Stored]:
        with self._path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            stored = self.read()
            yield stored
            write_private(self._path, stored.model_dump_json(indent=2))

    def accepts(self, token_digest: str) -> bool:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False
        if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._stamp:
            self._digests = {token.sha256 for token in self.read().tokens.values()}
            self._stamp = stamp
        return token_digest in self._digests

    def create(self, label: str) -> str:
        token = new_token("site")
        with self.edit() as stored:
            if label in stored.tokens:
                raise SettingsError(f"there is already a token called {label}")
            stored.tokens[label] = Token(sha256=digest(token))
            self._audit.append("token created", label=label)
        return token

    def revoke(self, label: str) -> None:
        with self.edit() as stored:
            if not stored.tokens.pop(label, None):
                raise SettingsError(f"there is no token called {label}")
            self._audit.append("token revoked", label=label)

    def new_link(self) -> str:
        """Its secret follows the #, which a browser sends to no log."""
        token = new_token("steward")
        with self.edit() as stored:
            if not stored.page:
                raise SettingsError("this site was started with its page off: drop --no-page")
            stored.link = Token(sha256=digest(token))
        return f"{stored.page}/login#token={token}"

    def redeem_link(self, token: str) -> bool:
        """Once, and only soon after it was made."""
        with self.edit() as stored:
            oldest = datetime.now(UTC) - timedelta(minutes=LINK_MINUTES)
            if not (link := stored.link) or link.sha256 != digest(token) or link.created < oldest:
                return False
            stored.link = None
            self._audit.append("signed in")
        return True

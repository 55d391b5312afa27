"""Who is signed in. The cookie is a random key, so a token never rests in a browser."""

import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.datastructures import FormData

from fedfit_common.errors import Forbidden, Unidentified
from fedfit_server.service.records import Role, Token
from fedfit_server.service.store.token_store import TokenStore

COOKIE = "fedfit_session"
LIFETIME_SECONDS = 12 * 3600
MAX_SESSIONS_PER_TOKEN = 100
MAX_FORM_FIELDS = 20_000


@dataclass(frozen=True)
class Session:
    user: Token
    secret: str = field(repr=False)
    expires: float
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)


class Sessions:
    """Kept in memory: signing out, revoking the token or restarting the server ends a session."""

    def __init__(self, tokens: TokenStore) -> None:
        self._tokens = tokens
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def open(self, secret: str) -> str:
        """The cookie's value. Raises Unidentified unless the token is good."""
        user = self._tokens.identify(secret)
        key = secrets.token_urlsafe()
        with self._lock:
            own = [old for old, session in self._open.items() if session.user.name == user.name]
            if len(own) == MAX_SESSIONS_PER_TOKEN:
                del self._open[own[0]]
            self._open[key] = Session(user, secret, time.time() + LIFETIME_SECONDS)
        return key

    def find(self, key: str) -> Session | None:
        session = self._open.get(key)
        if session and time.time() < session.expires and self._tokens.check(session.secret):
            return session
        return None

    def close(self, key: str) -> None:
        with self._lock:
            self._open.pop(key, None)


def _session(request: Request) -> Session:
    sessions: Sessions = request.app.state.sessions
    if not (session := sessions.find(request.cookies.get(COOKIE, ""))):
        raise Unidentified("sign in first")
    request.state.session = session
    return session


async def _own_form(request: Request) -> FormData:
    """The browser's word that our page sent it. Sign-in has no other guard, having no session."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise Forbidden("that form was sent from another site")
    return await request.form(max_files=0, max_fields=MAX_FORM_FIELDS)


Form = Annotated[FormData, Depends(_own_form)]


def _at_least(role: Role) -> Any:
    """Every route but sign-in takes one of these, so no form escapes the CSRF check."""

    async def user(request: Request, session: Annotated[Session, Depends(_session)]) -> Token:
        if request.method == "POST":
            sent = text(await _own_form(request), "csrf")
            if not secrets.compare_digest(sent.encode(), session.csrf.encode()):
                raise Forbidden("that form is out of date: go back, reload it and try again")
        return session.user.require(role)

    return Depends(user)


READER, ANALYST, ADMIN = _at_least("read-only"), _at_least("analyst"), _at_least("admin")


def text(form: FormData, name: str) -> str:
    return str(form.get(name, "")).strip()


def texts(form: FormData, name: str) -> list[str]:
    return list(map(str, form.getlist(name)))

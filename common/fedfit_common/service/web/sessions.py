"""Who is signed in. The cookie is a random key, so a token never rests in a browser."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from starlette.datastructures import FormData

from fedfit_common.errors import Forbidden, Unidentified
from fedfit_common.service.web.rendering import home, redirect

COOKIE = "fedfit_session"
LIFETIME_SECONDS = 12 * 3600
MAX_SESSIONS_PER_NAME = 100
MAX_FORM_FIELDS = 20_000


@dataclass(frozen=True)
class Session[User]:
    name: str
    user: User
    in_force: Callable[[], object] = field(default=lambda: True, repr=False)
    """Asked at each request, so that revoking a token ends its sessions."""
    expires: float = field(default_factory=lambda: time.time() + LIFETIME_SECONDS)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)


class Sessions:
    """Kept in memory, so a restart ends them all."""

    def __init__(self) -> None:
        self._open: dict[str, Session[Any]] = {}
        self._lock = threading.Lock()

    def open(self, session: Session[Any]) -> str:
        """The cookie's value."""
        key = secrets.token_urlsafe()
        with self._lock:
            own = [old for old, other in self._open.items() if other.name == session.name]
            if len(own) == MAX_SESSIONS_PER_NAME:
                del self._open[own[0]]
            self._open[key] = session
        return key

    def find(self, key: str) -> Session[Any] | None:
        session = self._open.get(key)
        return session if session and time.time() < session.expires and session.in_force() else None

    def close(self, key: str) -> None:
        with self._lock:
            self._open.pop(key, None)


async def _own_form(request: Request) -> FormData:
    """The browser's word that our page sent it. Sign-in has no other guard, having no session."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise Forbidden("that form was sent from another site")
    return await request.form(max_files=0, max_fields=MAX_FORM_FIELDS)


Form = Annotated[FormData, Depends(_own_form)]


def _find(request: Request) -> Session[Any]:
    sessions: Sessions = request.app.state.sessions
    if not (session := sessions.find(request.cookies.get(COOKIE, ""))):
        raise Unidentified("sign in first")
    request.state.session = session
    return session


async def signed_in(
    request: Request, session: Annotated[Session[Any], Depends(_find)]
) -> Session[Any]:
    """Every route but sign-in depends on this, so no form escapes the CSRF check."""
    if request.method == "POST":
        sent = text(await _own_form(request), "csrf")
        if not secrets.compare_digest(sent.encode(), session.csrf.encode()):
            raise Forbidden("that form is out of date: go back, reload it and try again")
    return session


def sign_in(request: Request, session: Session[Any], next: str) -> Response:
    key, secure = request.app.state.sessions.open(session), request.url.scheme == "https"
    response = redirect(request, next)
    response.set_cookie(COOKIE, key, path=home(request), secure=secure, httponly=True)
    return response


def sign_out(request: Request) -> Response:
    request.app.state.sessions.close(request.cookies[COOKIE])
    response = redirect(request, "/login")
    response.delete_cookie(COOKIE, path=home(request))
    return response


def text(form: FormData, name: str) -> str:
    return str(form.get(name, "")).strip()


def texts(form: FormData, name: str) -> list[str]:
    return list(map(str, form.getlist(name)))

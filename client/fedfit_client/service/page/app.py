"""The page's application, behind a gate that admits only a browser on this machine."""

import re

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.datastructures import Headers
from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from fedfit_client.privacy.steward import date
from fedfit_client.service.page import views, words
from fedfit_common.errors import Unavailable
from fedfit_common.service.web.app import error_page, web_app
from fedfit_common.text import printable

MAX_BODY_BYTES = 2**16

_LOCAL = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_PROXIES = ("forwarded", "via", "x-forwarded-", "x-real-ip")
_ELSEWHERE = "The steward's page opens only in a browser on the site's own machine."
_NO_LINK = "To open the steward's page, run `fedfit site page` and follow the link that it prints."


def create_page(desk: views.Desk, path: str) -> ASGIApp:
    """No answer outside `path` gives it away."""
    app = web_app(__package__, [views.entrance, views.router], MAX_BODY_BYTES)
    app.state.desk = desk
    app.state.templates.globals |= {"site": desk.name, "words": words}
    app.state.templates.filters |= {"date": date}
    # Analysts' text must not reorder the words around it.
    app.state.templates.finalize = lambda value: printable(value) if type(value) is str else value
    app.exception_handler(OSError)(_disk_failed)
    router = Router([Mount(path, app)], default=PlainTextResponse(_NO_LINK, 404))

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        foreign = scope["type"] == "http" and not _is_local(scope)
        await (PlainTextResponse(_ELSEWHERE, 403) if foreign else router)(scope, receive, send)

    return gate


def _is_local(scope: Scope) -> bool:
    """Host exposes DNS rebinding. Origin exposes other sites' forms, and a proxy that is silent."""
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    return (
        _LOCAL.fullmatch(host) is not None
        and not any(name.startswith(_PROXIES) for name in headers)
        and (scope["method"] == "GET" or headers.get("origin") == f"http://{host}")
    )


def _disk_failed(request: Request, error: OSError) -> Response:
    return error_page(request, Unavailable(f"the site cannot use its state folder: {error}"))

"""An application whose answers, errors too, are pages."""

from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from fedfit_common.errors import FedfitError, Unidentified
from fedfit_common.service.web.rendering import environment, home, redirect, render
from fedfit_common.service.web.sessions import Sessions, sign_out, signed_in

# Plotly writes inline styles. They can load nothing, since no other host is allowed.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def web_app(package: str, routers: Iterable[APIRouter], max_body: int) -> FastAPI:
    """`package` has the folders templates and static. One of the routers serves /login."""
    # Telemetry would export exception messages, and at a site those may quote a cell.
    app = FastAPI(
        openapi_url=None,
        max_body_size=max_body,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.templates, app.state.sessions = environment(package), Sessions()
    for router in routers:
        app.include_router(router)
    app.post("/logout", dependencies=[Depends(signed_in)])(sign_out)
    app.mount("/static", StaticFiles(packages=[(package, "static"), (__package__, "static")]))
    app.middleware("http")(_add_headers)
    app.exception_handler(Unidentified)(_to_login)
    for kind in (FedfitError, HTTPException, RequestValidationError):
        app.exception_handler(kind)(error_page)
    return app


async def _add_headers(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    response = await call_next(request)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _to_login(request: Request, _: Unidentified) -> Response:
    page = f"{request.url.path.removeprefix(home(request))}?{request.url.query}".rstrip("?")
    wanted = request.method == "GET" and page != "/"
    return redirect(request, f"/login?{urlencode({'next': page})}" if wanted else "/login")


def error_page(request: Request, error: Exception) -> Response:
    match error:
        case FedfitError():
            status, message = error.status, str(error)
        case HTTPException():
            status, message = error.status_code, HTTPStatus(error.status_code).description
        case _:
            status, message = 400, "the address or the form is not one that this page takes"
    return render(request, "error.html", status, title=HTTPStatus(status).phrase, message=message)

"""An application of its own inside the server's, so that its errors are pages and not JSON."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlencode

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from fedfit_common.errors import FedfitError, Unidentified
from fedfit_server.results.layout import templates
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.dashboard.pages import (
    compare,
    login,
    overview,
    run_pages,
    site_pages,
    study_pages,
)
from fedfit_server.service.dashboard.rendering import home, redirect, render
from fedfit_server.service.dashboard.sessions import Sessions

PREFIX = "/dashboard"

# Plotly writes inline styles. They can load nothing, since no other host is allowed.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

assets = APIRouter(prefix="/static")


@assets.get("/plotly.js")
def plotly_script() -> Response:
    """Pages ask for it by version, so browsers may keep it."""
    path = files("plotly") / "package_data" / "plotly.min.js"
    return FileResponse(str(path), headers={"Cache-Control": "max-age=31536000, immutable"})


@assets.get("/summary.css")
def summary_style() -> Response:
    return Response(templates().get_template("summary.css").render(), media_type="text/css")


def mount_dashboard(server: FastAPI, coordinator: Coordinator, max_body: int) -> None:
    app = FastAPI(openapi_url=None, max_body_size=max_body)
    app.state.coordinator = coordinator
    app.state.sessions = Sessions(coordinator.tokens)
    app.include_router(assets)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for page in (login, overview, site_pages, run_pages, compare, study_pages):
        app.include_router(page.router)
    app.middleware("http")(_add_headers)
    app.exception_handler(Unidentified)(_to_login)
    for kind in (FedfitError, HTTPException, RequestValidationError, OperationalError):
        app.exception_handler(kind)(_error_page)
    server.mount(PREFIX, app)

    @server.get("/", include_in_schema=False)
    def enter(request: Request) -> Response:
        return RedirectResponse(f"{home(request)}{PREFIX}/")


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


def _error_page(request: Request, error: Exception) -> Response:
    match error:
        case FedfitError():
            status, message = error.status, str(error)
        case HTTPException():
            status, message = error.status_code, HTTPStatus(error.status_code).description
        case RequestValidationError():
            status, message = 400, "the address or the form is not one that this page takes"
        case _:
            status, message = 503, "the server cannot use its database; try again shortly"
    return render(request, "error.html", status, title=HTTPStatus(status).phrase, message=message)

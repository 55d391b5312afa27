"""Turns a template into a response. Every value is escaped unless it is already Markup."""

from importlib.metadata import version

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedfit_server.analyses.registry import ANALYSES
from fedfit_server.results import plots
from fedfit_server.results.layout import count
from fedfit_server.service.dashboard import formats

PRIVATE = {"Cache-Control": "no-store"}

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= formats.FILTERS
_templates.globals |= {
    "analyses": ANALYSES,
    "count": count,
    "plots": plots,
    "plotly_version": version("plotly"),
}


def home(request: Request) -> str:
    """The path that the application is served under, with any prefix of a reverse proxy."""
    return str(request.scope.get("root_path", ""))


def render(request: Request, template: str, status: int = 200, **values: object) -> Response:
    session = getattr(request.state, "session", None)
    page = _templates.get_template(template).render(values, home=home(request), session=session)
    return HTMLResponse(page, status, PRIVATE)


def redirect(request: Request, path: str) -> Response:
    """Always to a page of the dashboard, whatever `path` holds."""
    return RedirectResponse(f"{home(request)}/{path.removeprefix('/')}", 303)

"""An application of its own inside the server's, so that its errors are pages and not JSON."""

from importlib.metadata import version
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from sqlalchemy.exc import OperationalError

from fedfit_common.errors import Unavailable
from fedfit_common.service.web.app import error_page, web_app
from fedfit_common.service.web.rendering import home
from fedfit_server.analyses.registry import ANALYSES
from fedfit_server.results import plots
from fedfit_server.results.layout import count, templates
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.dashboard import formats
from fedfit_server.service.dashboard.pages import (
    compare,
    login,
    overview,
    run_pages,
    site_pages,
    study_pages,
)

PREFIX = "/dashboard"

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
    pages = (login, overview, site_pages, run_pages, compare, study_pages)
    app = web_app(__package__, [assets, *(page.router for page in pages)], max_body)
    app.state.coordinator = coordinator
    app.state.templates.filters |= formats.FILTERS
    app.state.templates.globals |= {
        "analyses": ANALYSES,
        "count": count,
        "plots": plots,
        "plotly_version": version("plotly"),
    }
    app.exception_handler(OperationalError)(_database_away)
    server.mount(PREFIX, app)

    @server.get("/", include_in_schema=False)
    def enter(request: Request) -> Response:
        return RedirectResponse(f"{home(request)}{PREFIX}/")


def _database_away(request: Request, _: OperationalError) -> Response:
    return error_page(request, Unavailable("the server cannot use its database; try again shortly"))

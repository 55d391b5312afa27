"""The server's web application: the API, its reference page, and the dashboard."""

import logging
from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from fedfit_common import __version__
from fedfit_common.errors import BadRequest, FedfitError, Unidentified, explain_each
from fedfit_common.protocol.service import Failure
from fedfit_server.service import api
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.dashboard.app import mount_dashboard

MAX_BODY_BYTES = 4 * 2**20

log = logging.getLogger(__name__)


def create_app(coordinator: Coordinator) -> FastAPI:
    """The application starts the coordinator, and closes it."""
    app = FastAPIOffline(
        title="fedfit server",
        version=__version__,
        description="Coordinates regressions across sites. Send a token as `Bearer TOKEN`.",
        lifespan=lambda _: coordinator.running(),
        max_body_size=MAX_BODY_BYTES,
        redoc_url=None,
    )
    app.state.coordinator = coordinator
    app.include_router(api.router)

    @app.exception_handler(FedfitError)
    def declined(_: Request, error: FedfitError) -> JSONResponse:
        headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, Unidentified) else None
        failure = Failure.relayed(error)
        # A site's 401 or 403 is not about the caller's token.
        return _reply(failure, 424 if failure.site else error.status, headers)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            cause = f"the body is not valid JSON, at character {first['loc'][1]}"
        elif isinstance(error.body, bytes):
            cause = "send the body as JSON, with the header Content-Type: application/json"
        else:  # each place starts with "body" or "query"
            cause = explain_each(e | {"loc": e["loc"][1:] or e["loc"]} for e in error.errors())
        return declined(request, BadRequest(cause))

    @app.exception_handler(HTTPException)
    def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        failure = Failure(code=BadRequest.code, message=error.detail)
        return _reply(failure, error.status_code, error.headers)

    @app.exception_handler(OperationalError)
    def database_away(_: Request, error: OperationalError) -> JSONResponse:
        log.error("database failed", extra={"error": error.orig})
        failure = Failure(code="server", message="the server cannot use its database")
        return _reply(failure, 503)

    mount_dashboard(app, coordinator, MAX_BODY_BYTES)
    return app


def _reply(failure: Failure, status: int, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse(failure.model_dump(exclude_none=True), status, headers)

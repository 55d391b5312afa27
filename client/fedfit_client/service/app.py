"""The REST routes, and the gate in front of them.

Bodies go to the responder as bytes, because FastAPI would read only JSON, and on the event loop.
"""

import base64
from asyncio import shield
from collections.abc import Awaitable, Callable
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Lifespan, Receive, Scope, Send

from fedfit_client.service import openapi
from fedfit_client.service.responder import Incoming, Outgoing, Responder
from fedfit_common.errors import Busy, TooLarge, Unauthorized
from fedfit_common.protocol import wire
from fedfit_common.protocol.service import oversize
from fedfit_common.service.bearer import bearer

HEALTH = "/health"


def create_app(
    responder: Responder,
    accepts: Callable[[str], bool],
    max_body: int,
    lifespan: Lifespan[FastAPI] | None = None,
) -> ASGIApp:
    """`accepts` says whether a token is valid."""

    def questions(kind: str | None) -> Callable[[Request], Awaitable[Response]]:
        async def route(request: Request) -> Response:
            binary_reply = _wants_binary(request.headers)
            try:
                body = await _read(request, max_body)
            except TooLarge as error:
                return _http(responder.deny(error, binary_reply), binary_reply)
            except ClientDisconnect:
                return Response(status_code=400)
            incoming = Incoming(body, _is_binary(request.headers), binary_reply, kind)
            # Shielded, since a retry of the same request may be waiting for the same work.
            outgoing = responder.at_once(incoming) or await shield(responder.exchange(incoming))
            return _http(outgoing, binary_reply)

        return route

    async def status(request: Request) -> Response:
        binary = _wants_binary(request.headers)
        return _http(await responder.status(binary), binary)

    app = FastAPIOffline(
        title="fedfit site",
        routes=[
            Route("/v1/exchange", questions(None), methods=["POST"]),
            *(Route(f"/v1/{k}", questions(k), methods=["POST"]) for k in openapi.QUESTIONS),
            Route("/v1/status", status),
            Route(HEALTH, JSONResponse({"status": "ok"}), methods=["GET"]),
        ],
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        # Telemetry would export exception messages, and those may quote a cell.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.openapi = cache(openapi.document)  # type: ignore[method-assign]
    return _Gate(app, responder, accepts)


class _Gate:
    """Stands outside the router, so that no route can forget the token or the rate."""

    def __init__(self, app: ASGIApp, responder: Responder, accepts: Callable[[str], bool]) -> None:
        self._app, self._responder, self._accepts = app, responder, accepts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        guarded = scope["type"] == "http" and scope["path"] != HEALTH
        await ((guarded and self._denial(scope)) or self._app)(scope, receive, send)

    def _denial(self, scope: Scope) -> Response | None:
        headers, browser = Headers(scope=scope), not scope["path"].startswith("/v1/")
        authorization = headers.get("authorization", "")
        token = bearer(authorization) or (_password(authorization) if browser else "")
        try:
            if not self._accepts(token):
                cause = "the token is wrong or revoked" if token else "a bearer token is missing"
                raise Unauthorized(self._responder.site.name, cause)
            self._responder.admit()
        except (Unauthorized, Busy) as error:
            binary, (caller, _) = _wants_binary(headers), scope.get("client") or ("", 0)
            response = _http(self._responder.deny(error, binary, caller), binary)
            if isinstance(error, Busy):
                response.headers["retry-after"] = "1"
            else:
                response.headers["www-authenticate"] = 'Basic realm="site"' if browser else "Bearer"
            return response
        return None


def _password(authorization: str) -> str:
    """A browser can send the token only as the password of Basic authentication."""
    try:
        return base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")[2]
    except ValueError:
        return ""


async def _read(request: Request, limit: int) -> bytes:
    chunks, size = [], 0
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                break
        else:
            return b"".join(chunks)
    raise TooLarge(oversize(limit))


def _is_binary(headers: Headers) -> bool:
    return wire.MEDIA_TYPE in headers.get("content-type", "")


def _wants_binary(headers: Headers) -> bool:
    """As Accept says, or else as the request came."""
    accept = headers.get("accept", "")
    return wire.MEDIA_TYPE in accept or ("json" not in accept and _is_binary(headers))


def _http(outgoing: Outgoing, binary: bool) -> Response:
    media_type = wire.MEDIA_TYPE if binary else "application/json"
    return Response(outgoing.body, outgoing.status, media_type=media_type)

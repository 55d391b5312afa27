"""Runs an ASGI application on uvicorn until a signal stops it."""

import gc
import logging
import signal
import socket
import ssl
import warnings
from collections.abc import Callable
from typing import Any

import uvicorn
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fedfit_common.errors import SettingsError
from fedfit_common.protocol.service import MAX_REPLY_BYTES
from fedfit_common.service.settings import ServiceSettings

KEEP_ALIVE_SECONDS = 75
SHUTDOWN_SECONDS = 5
MAX_HEADER_BYTES = 2**16

log = logging.getLogger(__name__)

# FastAPI silences this as it declares a body, but our schemas are built later, on first use.
warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)


class _Http(HttpToolsProtocol):
    """uvicorn would collect endless headers, before any token is checked."""

    _header_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


class _Server(uvicorn.Server):
    on_stop: Callable[[], None] | None = None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.on_stop:
            self.on_stop()
        await super().shutdown(sockets)


def listen(settings: ServiceSettings) -> socket.socket:
    """Call this first, so that a port in use is found before an invitation is spent on it."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise SettingsError(f"cannot listen on {settings.origin()}: {cause} (see --port)") from None


def configure(app: ASGIApp, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=_Http,
        ws_max_size=MAX_REPLY_BYTES,
        ws_per_message_deflate=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        log_config=None,
        access_log=False,
        server_header=False,
        **options,
    )


def serve(
    app: ASGIApp,
    settings: ServiceSettings,
    listener: socket.socket,
    on_stop: Callable[[], None] | None = None,
) -> None:
    """`on_stop` runs in the event loop when shutdown begins, to end what would hold it up."""
    config = configure(app, ssl_certfile=settings.tls_cert, ssl_keyfile=settings.tls_key)
    try:
        config.load()
    except ssl.SSLError as error:
        raise SettingsError(
            f"{settings.tls_cert} and {settings.tls_key} are not a certificate and its key "
            f"in PEM format ({error.reason or error})"
        ) from None
    server = _Server(config)
    server.on_stop = on_stop
    # uvicorn raises the signal again once it has shut down; a stop that was asked for is a success.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    log.info("listening", extra={"url": settings.origin(listener.getsockname()[1])})
    gc.freeze()  # what is loaded stays, so collections need not pause a round to walk it
    server.run([listener])
    log.info("stopped")

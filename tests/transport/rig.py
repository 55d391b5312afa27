"""Data for sites, and the least of a server that they can enrol with and dial in to."""

import socket
import threading
from contextlib import contextmanager

import numpy as np
import uvicorn
from fastapi import FastAPI, WebSocket
from fastapi.responses import JSONResponse

from fedfit_common.protocol.service import DIAL_PATH, ENROL_PATH, Enrol
from fedfit_common.service.bearer import bearer
from fedfit_server.federation.links.dialled import DialledLink
from fedfit_server.federation.links.rest import RestLink
from tests.support import wait_until

OPEN_POLICY = 'columns = "all"\n[standing_rule]\n'
SHAPE = (6, 4)


def matrices(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, *SHAPE))
    truth = np.outer(np.linspace(1, 2, SHAPE[0]), np.linspace(-1, 1, SHAPE[1]))
    return {"X": x, "y": 3 + np.einsum("nij,ij->n", x, truth) + random.standard_t(3, rows)}


@contextmanager
def running(app, port=0, **options):
    """Serve an ASGI application from a thread, and give its port."""
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, **options)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started, "the test server")
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


class Coordinator:
    """Each name is its own invitation."""

    def __init__(self, *names, ca=None):
        self.app = FastAPI()
        self.links, self.tokens = {}, {}
        self.invited = set(names)

        @self.app.post(ENROL_PATH)
        def enrol(request: Enrol):
            if (name := request.invitation) not in self.invited:
                return JSONResponse({"code": "server", "message": "unknown invitation"}, 401)
            self.invited.remove(name)
            self.tokens[name] = request.token
            self.links[name] = (
                RestLink(name, request.url, request.token, ca) if request.url else DialledLink(name)
            )
            return {"name": name}

        @self.app.websocket(DIAL_PATH)
        async def dial(connection: WebSocket):
            names = {token: name for name, token in self.tokens.items()}
            await self.links[names[bearer(connection.headers["authorization"])]].attend(connection)

    def link(self, name):
        """Once the site answers."""
        link = wait_until(lambda: self.links.get(name), f"{name} to enrol")
        wait_until(lambda: not link.status().exception(), f"{name} to answer")
        return link

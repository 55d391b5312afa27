"""Small federations for the server's tests: in this process, and as real services."""

import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import numpy as np
import pandas as pd
import uvicorn
from typer.testing import CliRunner

import fedfit
from fedfit.cli import app
from fedfit.local import fit_local
from fedfit_client.data.loading import from_frame
from fedfit_client.site import Site
from fedfit_common.errors import Unreachable
from fedfit_common.study.definition import Study
from fedfit_server.federation.links.in_process import LocalLink
from fedfit_server.federation.links.rest import RestLink
from fedfit_server.service.app import create_app
from tests.support import wait_until

ADMIN = "an-admin-token-for-tests"
POLICY = 'columns = "all"\n[standing_rule]\n'
STUDY = Study(formula="y ~ a + b + c", quantile=0.7)


def table(seed, rows=400):
    rng = np.random.default_rng(seed)
    x = rng.normal(0.2 * (seed % 3), size=(rows, 3))
    y = 1 + x @ [2, -1, 0.5] + rng.standard_t(3, rows)
    return pd.DataFrame({"y": y, "a": x[:, 0], "b": x[:, 1], "c": x[:, 2]})


def table_file(folder, seed):
    (folder / str(seed)).mkdir(exist_ok=True)
    table(seed).to_csv(path := folder / str(seed) / "data.csv", index=False)
    return path


def pooled(study, seeds):
    frame = pd.concat(map(table, seeds), ignore_index=True)
    return fit_local(study.model_copy(update={"sites": None}), {"all": from_frame(frame)})


def coefficients(result):
    return np.array([[estimate.intercept, *estimate.coef] for estimate in result.estimates])


class FlakyLink(LocalLink):
    """A site in this process that goes away when it has given `answers` replies."""

    def __init__(self, name, seed, answers=np.inf):
        super().__init__(Site(name, {"data": from_frame(table(seed))}))
        self.answers = answers
        self.asked = []
        self.gate = threading.Event()
        self.gate.set()

    def submit(self, message):
        self.gate.wait()
        if len(self.asked) < self.answers:
            self.asked.append(message.request)
            return super().submit(message)
        (away := Future()).set_exception(Unreachable(self.name, "it is switched off"))
        return away


@contextmanager
def serving(coordinator):
    """An admin's HTTP client of the coordinator, served from a thread of this process.

    Tests enrol made-up addresses here, so no REST link sends anything.
    """

    def cut_off(link, call):
        call.fail(Unreachable(link.name, "it is cut off"))

    server = uvicorn.Server(uvicorn.Config(create_app(coordinator), log_config=None))
    headers = {"authorization": f"Bearer {ADMIN}"}
    with (
        patch.object(RestLink, "_send", cut_off),
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as api:
                yield api
        finally:
            server.should_exit = True
            thread.join()


def start_server(services, *arguments, env=None):
    server = services.add(
        "server",
        "server",
        "serve",
        *arguments,
        env={"FEDFIT_SERVER_ADMIN_TOKEN": ADMIN} | (env or {}),
    )
    server.arguments += ["--state", server.state]
    return server.start().ready()


def operate(*arguments, env=None):
    """The output of a `fedfit server` command, run in this process."""
    done = CliRunner().invoke(
        app, ["server", *map(str, arguments)], env=env, catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    return done.stdout


def steward(state, *arguments):
    """The output of a `fedfit site` command, run in this process."""
    arguments = ["site", *arguments, "--state", str(state)]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def connect(server):
    return fedfit.connect(server.url, token=ADMIN)


def wait_online(client, sites):
    count = len([site.ready() for site in sites])
    wait_until(lambda: sum(s.state == "online" for s in client.sites()) == count, "the sites")

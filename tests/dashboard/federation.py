"""A server with two hosted sites, whose names and columns would do harm if they were not text."""

import re
import threading

import numpy as np

from fedfit_client.data.loading import from_frame
from fedfit_client.site import Site
from fedfit_common.errors import Pending, Refused
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import Fit
from fedfit_server.federation.links.in_process import LocalLink
from fedfit_server.service.app import create_app
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.settings import Settings
from tests.support import TOKEN, wait_until

SCRIPT, FORMULA = "<script>alert(1)</script>", "=1+1"
HOSTILE = f"y ~ x + `{SCRIPT}` + `{FORMULA}`"


class Gate(LocalLink):
    """Answers `allowed` more requests, then has the study wait for approval, or refuses it."""

    allowed = float("inf")
    refuses = False

    def __init__(self, site):
        super().__init__(site)
        handle, lock = site.handle, threading.Lock()

        def gated(request):
            with lock:
                if self.refuses:
                    raise Refused(self.name, "columns: the steward does not offer x")
                if self.allowed <= 0:
                    raise Pending(self.name, "the steward has not decided yet")
                self.allowed -= 1
            return handle(request)

        site.handle = gated


def table(seed, rows=200):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, rows))
    return {"y": [1, 2, 3] @ x + rng.standard_t(3, rows), "x": x[0], SCRIPT: x[1], FORMULA: x[2]}


def long_table(seed, days=80):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(days, 3, 2))
    y = np.repeat(x.sum(axis=(1, 2)) + rng.standard_t(3, days), 3)
    keys = {"day": np.repeat(np.arange(days), 3), "hour": np.tile(np.arange(3), days)}
    return keys | {"y": y, SCRIPT: x[..., 0].ravel(), FORMULA: x[..., 1].ravel()}


class Federation:
    def __init__(self, folder):
        self.links = [
            Gate(Site(name, {"flat": from_frame(table(i)), "long": from_frame(long_table(i))}))
            for i, name in enumerate((SCRIPT, FORMULA))
        ]
        self.service = Coordinator(Settings(state=folder, admin_token=TOKEN), self.links)
        self.app = create_app(self.service)

    def submit(self, **settings):
        study = Study.parse({"dataset": "flat", "formula": "y ~ x"} | settings)
        return self.service.runs.submit(Fit(study=study), "admin").id

    def reach(self, id, *states):
        """Waits for one of the states, or else for the run to end."""

        def arrived():
            run = self.service.runs.get(id)
            return run if run.state in states or not run.active else None

        return wait_until(arrived, f"run {id}")

    def fit(self, **settings):
        return self.reach(self.submit(**settings)).id


def csrf(client):
    return re.search(r'name="csrf" value="(.+?)"', client.get("/dashboard/").text)[1]


def post(client, path, **fields):
    return client.post(f"/dashboard{path}", data={"csrf": csrf(client), **fields})

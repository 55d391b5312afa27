"""Guarded sites in this process, on synthetic data."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from fedfit_client.data.arrays import Arrays
from fedfit_client.data.loading import from_frame
from fedfit_client.privacy.policy import Policy, StandingRule
from fedfit_client.site import Site
from fedfit_common.errors import Refused, StudyError
from fedfit_common.families import Quantile
from fedfit_common.protocol.fitting import Gradient, Point
from fedfit_common.protocol.setup import Open
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.analyses.describe import describe
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.in_process import LocalLink

GUARDS_OFF = {"min_size": 1, "max_leverage": 1, "max_reply_share": 1e9, "max_criteria": 10**6}
DECOYS = pytest.param("decoys", marks=pytest.mark.slow)


def policy(**settings):
    return Policy(**{"columns": "all", "standing_rule": StandingRule()} | settings)


def sample(rows, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return x, x.sum(axis=1) + rng.normal(size=rows)


def arrays(*sizes, columns=3):
    return [Arrays(*sample(rows, columns, seed)) for seed, rows in enumerate(sizes)]


def table(rows, seed=0, **more):
    x, y = sample(rows, seed=seed)
    return {"y": y, "a": x[:, 0], "b": x[:, 1], "c": x[:, 2]} | more


def smooth(intercept=0.0, bandwidth=1.0, coef=(1, 1, 1)):
    loss = Quantile(quantile=0.5, bandwidth=bandwidth)
    return Gradient(at=Point(loss=loss, coef=coef, intercept=intercept))


class Tap(LocalLink):
    """Keeps all that crosses the link."""

    def __init__(self, site):
        super().__init__(site)
        self.seen = []

    def submit(self, message):
        future = super().submit(message)
        if not future.exception():
            self.seen.append((message.request, future.result().reply))
        return future


class Sites:
    """Named s0, s1, ... Tables are given as dicts. With a folder they can be restarted."""

    def __init__(self, data, folder=None, **settings):
        self.tables = list(data)
        self.data = [from_frame(d) if isinstance(d, dict | pd.DataFrame) else d for d in data]
        self.folder = folder
        self.policy = policy(**settings)
        self.links = [Tap(self._site(index)) for index in range(len(data))]

    def _site(self, index):
        state = self.folder and self.folder / f"s{index}"
        return Site(f"s{index}", {"data": self.data[index]}, self.policy, state)

    def restart(self, *indices):
        for index in indices or range(len(self.links)):
            self.links[index].site = self._site(index)

    def export(self, index, table):
        self.tables[index] = table
        self.data[index] = table if isinstance(table, Arrays) else from_frame(table)
        self.links[index].site.datasets["data"] = self.data[index]

    def pass_time(self, way, step):
        """What happens between two studies of an analyst."""
        rng = np.random.default_rng(step)
        if way == "restarts":
            self.restart()
        for index, table in enumerate(self.tables if way == "refreshes" else []):
            if isinstance(table, Arrays):
                order = rng.permutation(len(table.y))
                self.export(index, Arrays(table.x[order], table.y[order], f"export {step}"))
            else:
                self.export(index, pd.DataFrame(table).sample(frac=1, random_state=step))
        for _ in range((50 if step == 2 else 2) * (way == "decoys")):
            study = {"quantile": round(rng.uniform(0.2, 0.8), 2)}
            if not isinstance(self.tables[0], Arrays):
                study |= {"formula": f"y ~ {rng.choice([*'abc'])}"}
                study |= {"where": f"{rng.choice([*'abc'])} > {rng.choice([-1, -0.5, 0])}"}
            with suppress(Refused, StudyError):
                self.fit(**study)

    def open(self, among=None, plan=None, **study):
        """A new run. Its `opened` holds the totals of Open."""
        federation = Federation([self.links[i] for i in among] if among else self.links)
        federation.opened = federation.exchange([Open(plan=Plan(study=study, **plan or {}))])
        return federation

    def fit(self, **study):
        return fit(Federation(self.links), Study.parse(study))

    def describe(self, by_site=False, **study):
        return describe(Federation(self.links), Study.parse(study), by_site)

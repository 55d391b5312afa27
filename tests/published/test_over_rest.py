import numpy as np
import pytest

from fedfit.experiments import simulations
from fedfit.local import fit_local
from fedfit_client.data.arrays import Arrays
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.rest import RestLink
from tests.support import TOKEN

POLICY = """
columns = "all"
methods = ["csl", "dhsqr", "drel", "dpqr", "average", "local"]
max_leverage = 1
[standing_rule]
"""
SAMPLE = simulations.low_rank(1500, (3, 3), "t2.1", rank=1)
PARTS = {"a": slice(400), "b": slice(400, 1100), "c": slice(1100, None)}
SPARSE = {"quantile": (0.4, 0.5), "penalty": "lasso"}


@pytest.fixture(scope="module")
def links(module_services):
    """Three guarded sites, which is enough for their sums to be masked."""
    started = []
    for name, rows in PARTS.items():
        np.savez(file := module_services.folder / f"{name}.npz", X=SAMPLE.x[rows], y=SAMPLE.y[rows])
        started.append(module_services.site(name, file, policy=POLICY))
    links = [RestLink(site.name, site.ready().url, TOKEN) for site in started]
    yield links
    for link in links:
        link.close()


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "csl", "alpha": "auto"},
        {"method": "csl", "alpha": 0.05, "loss": "squared", "max_rounds": 1},
        {"method": "csl", "alpha": "auto", "loss": "quantile", "max_rounds": 1},
        {"method": "dhsqr", **SPARSE},
        {"method": "drel", **SPARSE},
        {"method": "dpqr", **SPARSE},
        {"method": "average", "alpha": "auto"},
        {"method": "local", "alpha": "auto"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
@pytest.mark.slow
def test_the_same_answer_as_in_process(links, settings):
    study = Study.parse(settings)
    here = fit_local(study, {n: Arrays(SAMPLE.x[r], SAMPLE.y[r]) for n, r in PARTS.items()})
    there = fit(Federation(links), study)
    assert there.guarded and len(there.rounds) == len(here.rounds)
    for ours, theirs in zip(here.estimates, there.estimates, strict=True):
        assert theirs.converged == ours.converged
        assert theirs.intercept == pytest.approx(ours.intercept, abs=1e-7)
        np.testing.assert_allclose(theirs.coef, ours.coef, atol=1e-7)
        assert SAMPLE.error(theirs.intercept, theirs.coef) < 0.7

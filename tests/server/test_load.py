"""Ten runs at once on twelve sites."""

import pytest
from numpy.testing import assert_allclose

from fedfit_common.study.definition import Study
from fedfit_server.results.result import Result
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.settings import Settings
from tests.server.federation import (
    ADMIN,
    POLICY,
    FlakyLink,
    coefficients,
    connect,
    pooled,
    serving,
    start_server,
    table_file,
    wait_online,
)
from tests.support import wait_until

SITES = range(12)
STUDIES = [
    *(Study(formula="y ~ a + b + c", quantile=q) for q in (0.1, 0.3, 0.5, 0.7, 0.9)),
    *(Study(formula=f"y ~ {terms}") for terms in ("a", "a + b", "a * c")),
    Study(formula="a ~ y + b", loss="squared"),
    Study(formula="y ~ a + b + c", penalty="lasso", alpha=0.3),
]


def assert_all_right(results):
    for study, result in zip(STUDIES, results, strict=True):
        assert result.converged and len(result.sites) == len(SITES)
        assert_allclose(coefficients(result), coefficients(pooled(study, SITES)), atol=1e-3)


def test_in_this_process_while_the_api_keeps_answering(tmp_path):
    links = [FlakyLink(f"site{seed}", seed) for seed in SITES]
    with serving(Coordinator(Settings(state=tmp_path, admin_token=ADMIN), links)) as api:
        links[0].gate.clear()  # every run's thread is stuck, as in a long solve
        try:
            runs = [api.post("/v1/runs", json=s.model_dump(mode="json")).json() for s in STUDIES]
            wait_until(lambda: api.get("/v1/runs?state=running").json()["total"] == len(STUDIES))
        finally:
            links[0].gate.set()
        wait_until(lambda: api.get("/v1/runs?state=running&state=waiting").json()["total"] == 0)
        replies = [api.get(f"/v1/runs/{run['id']}/result") for run in runs]
    assert_all_right([Result.from_json(reply.text) for reply in replies])


@pytest.mark.slow
def test_with_real_processes_guards_and_masks(services):
    server = start_server(services)
    with connect(server) as client:
        sites = [
            services.site(
                name := f"site{seed}",
                table_file(services.folder, seed),
                *("--server", server.url, "--invitation", client.invite(name).code),
                policy=POLICY,
                rest=seed % 2,
            )
            for seed in SITES
        ]
        wait_online(client, sites)
        sites[0].freeze()  # so that none can end before all have begun
        ids = [client.submit(study).id for study in STUDIES]
        assert all(client.run(id).active for id in ids)
        sites[0].thaw()
        assert_all_right([client.wait(id).result for id in ids])

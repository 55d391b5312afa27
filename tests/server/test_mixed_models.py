"""Random intercepts and the negative binomial on seventeen site processes, by each interface."""

import httpx
import pandas as pd
import pytest
import tomli_w

import fedfit
from tests import support
from tests.methods.test_negative_binomial import STAYS
from tests.methods.test_random_intercepts import GLMER, LMER, assert_as_in_r
from tests.server.federation import ADMIN, POLICY, connect, start_server, wait_online


@pytest.mark.slow
def test_seventeen_served_hospitals(services):
    server, folder, sites = start_server(services), services.folder, []
    with connect(server) as client:
        table = pd.read_csv(support.shared_data("azpro.csv"))
        for index, (_, rows) in enumerate(table.groupby("hospital")):
            rows.to_csv(file := folder / f"{index}.csv", index=False)
            joining = ["--server", server.url, "--invitation", client.invite(f"h{index}").code]
            site = services.site(f"h{index}", f"data={file}", *joining, policy=POLICY)
            sites.append(site.ready())
        wait_online(client, sites)
        assert_as_in_r(client.fit(LMER[0]), *LMER[1])

        (study := folder / "study.toml").write_text(tomli_w.dumps(GLMER[0]))
        remote = ["--server", server.url, "--token", ADMIN, "--out", folder / "model.json"]
        assert "Odds ratios" in support.fedfit("fit", study, *remote).stdout
        assert_as_in_r(fedfit.load(folder / "model.json"), *GLMER[1])

        headers = {"authorization": f"Bearer {ADMIN}"}
        run = httpx.post(f"{server.url}/v1/runs", json=STAYS, headers=headers, trust_env=False)
        model = client.wait(run.json()["id"])
        assert model.statistics["theta"] == pytest.approx(6.246012, abs=1e-4)
        assert model.n_rounds <= 25

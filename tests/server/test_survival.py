"""Cox models and survival curves through every interface, on site processes under guards."""

import io
import json

import httpx
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedfit
from fedfit.cli import app
from tests.dashboard.federation import post
from tests.methods.cohorts import LUNG, cohort, lung
from tests.server.federation import ADMIN, POLICY, connect, start_server, wait_online
from tests.support import wait_until

COX, CURVES = "Surv(time, status) ~ x + z", "Surv(time, status) ~ z"


def command(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def deploy(services, tables):
    server, sites = start_server(services), []
    with connect(server) as client:
        for index, table in enumerate(tables):
            table.to_csv(file := services.folder / f"{index}.csv", index=False)
            enrol = "--server", server.url, "--invitation", client.invite(f"s{index}").code
            sites.append(services.site(f"s{index}", f"data={file}", *enrol, policy=POLICY))
        wait_online(client, sites)
    return server


def test_the_command_line_on_files(tmp_path):
    (table := cohort(200)).to_csv(file := tmp_path / "cohort.csv", index=False)
    text = command("survival", CURVES, file, "--at", 100, "--csv", "--plot", tmp_path / "km.html")
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(text)), fedfit.survival(CURVES, table).at([100]), check_dtype=False
    )
    assert "Number at risk" in (tmp_path / "km.html").read_text()
    (study := tmp_path / "cox.toml").write_text(f'formula = "{COX}"')
    model = tmp_path / "cox.json"
    assert "Hazard ratios" in command("fit", study, file, "--out", model)
    predicted = pd.read_csv(io.StringIO(command("predict", model, file, "--at", 50, "--at", 200)))
    assert list(predicted) == ["survival @ 50", "survival @ 200"]
    np.testing.assert_allclose(predicted, fedfit.fit(COX, table).predict_survival(table, [50, 200]))


@pytest.mark.slow
def test_a_deployment_gives_the_same_through_every_interface(services):
    table = cohort(600)
    server = deploy(services, [table[index::3] for index in range(3)])
    with connect(server) as client:
        model, curves = client.fit(COX), client.survival(CURVES)
    exact = fedfit.fit(COX, table).summary().to_frame()
    assert np.abs((model.coef - exact.estimate) / exact.std_error).max() < 0.4
    text = command("survival", CURVES, "--server", server.url, "--token", ADMIN, "--json")
    assert json.loads(text) == curves.model_dump(mode="json")

    with httpx.Client(base_url=server.url, follow_redirects=True, trust_env=False) as browser:
        browser.post("/dashboard/login", data={"token": ADMIN})
        form = {"dataset": "data", "kind": "formula", "loss": "huber", "sites": ["s0", "s1", "s2"]}
        for more, words in (
            ({"formula": COX}, "Test of proportional hazards"),
            ({"formula": CURVES, "analysis": "survival"}, "Number at risk"),
        ):
            url = post(browser, "/studies/new", **form, **more).url
            wait_until(lambda url=url, words=words: words in browser.get(url).text, words)


@pytest.mark.slow
def test_lung_on_18_site_processes(services):
    with connect(deploy(services, [rows for _, rows in lung().groupby("inst")])) as client:
        apart, shared = client.fit(f"{LUNG} + strata(site())"), client.fit(LUNG)
        survival = client.survival("Surv(time, status) ~ sex").at([180, 360, 720]).survival
    np.testing.assert_allclose(apart.coef, [0.009561, -0.547357, 0.597253], atol=1e-5)
    shift = (shared.coef - [0.011232, -0.556593, 0.469216]) / [0.009262, 0.168071, 0.114290]
    assert np.abs(shift).max() < 0.25 and max(apart.n_rounds, shared.n_rounds) <= 12
    expected = [0.646584, 0.362221, 0.079647, 0.842402, 0.560428, 0.218438]
    np.testing.assert_allclose(survival, expected, atol=0.014)  # half the least standard error

"""All that release 0.1.0 stored opens whole."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import fedfit
from fedfit_client.data.loading import from_frame
from fedfit_client.privacy import state
from fedfit_client.privacy.policy import Policy
from fedfit_client.site import Site
from fedfit_common.errors import SettingsError
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.in_process import LocalLink
from tests.privacy.helpers import policy
from tests.released.make import ADMIN, MODELS, ROWS
from tests.server.federation import steward, wait_online


def without_new_keys(now, then):
    if isinstance(then, dict):
        return {key: without_new_keys(now[key], value) for key, value in then.items()}
    return now


def assert_same(model, facts, stored):
    assert model.names == facts["names"]
    assert model.coef.tolist() == facts["coef"]
    predictions = model.predict(stored / "east" / "stays.csv", site="east")
    np.testing.assert_allclose(predictions, facts["predictions"], rtol=1e-12)
    then = pd.DataFrame(facts["summary"]).select_dtypes("number")
    now = model.summary().to_frame()[then.columns]
    np.testing.assert_allclose(now.to_numpy(float), then.to_numpy(float), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_the_same_figures(stored, expected, name):
    model = fedfit.load(stored / "models" / f"{name}.json")
    assert_same(model, expected["models"][name], stored)
    model.save(stored / "again.json")
    assert_same(fedfit.load(stored / "again.json"), expected["models"][name], stored)


def test_the_policy_says_the_same(stored):
    policy = Policy.from_toml(stored / "policy.toml")
    assert policy.columns == ("days", "age", "dose", "ward", "visit")
    assert (policy.id_column, policy.methods, policy.min_size) == ("patient", ("newton", "csl"), 3)
    assert policy.standing_rule.admits("labs") and not policy.standing_rule.admits("stays")


@pytest.mark.parametrize("site", ROWS)
def test_a_site_keeps_its_key_tokens_and_audit_log(stored, expected, site):
    then = expected["sites"][site]
    assert steward(stored / site / "state", "key").strip() == then["key"]
    assert "analyst" in steward(stored / site / "state", "token", "list")
    last = then["audit"].split()[-1]
    assert "Verified" in steward(stored / site / "state", "audit", "--expect", last)


@pytest.mark.parametrize("site", ROWS)
def test_a_site_keeps_its_exposure_record(stored, expected, site):
    now, then = steward(stored / site / "state", "exposure"), expected["sites"][site]["exposure"]
    assert now.splitlines()[0] == then.splitlines()[0]


@pytest.mark.parametrize("forgotten", [False, True])
def test_what_the_old_record_knew_still_counts(stored, forgotten):
    """An export with one more patient, whom the sums of that release would give away."""
    rows = pd.read_csv(stored / "north" / "stays.csv", dtype={"patient": str})
    later = pd.concat([rows, rows[:1].assign(patient="new")])
    if forgotten:
        steward(stored / "north" / "state", "reset", "stays", "--reason", "test")
    site = Site(
        "north",
        {"stays": from_frame(later)},
        policy(id_column="patient"),
        stored / "north" / "state",
    )
    assert fit(Federation([LocalLink(site)]), Study(formula="days ~ age")).exact == forgotten


def test_each_decision_is_found_by_the_id_in_the_audit_log(stored, expected):
    for name, id in expected["approvals"].items():
        decision = "approved" if name in ("table", "failing") else name
        shown = steward(stored / "north" / "state", "studies", id)
        assert shown.split()[1].rstrip(",") == decision


def test_what_a_site_left_in_its_write_ahead_file_is_kept(stored, expected):
    """That release stopped without folding the file in."""
    folder, left = stored / "north" / "state", stored / "left"
    with closing(sqlite3.connect(folder / "site.db", autocommit=True)) as database:
        database.execute("UPDATE studies SET decision = 'rejected', note = 'second thoughts'")
        shutil.copytree(folder, left)
    assert b"second thoughts" in (left / "site.db-wal").read_bytes()
    assert steward(left, "studies", expected["approvals"]["approved"]).split()[1] == "rejected,"
    assert b"second thoughts" in (left / "site.db").read_bytes()
    assert not (left / "site.db-wal").exists()


def test_a_migration_that_fails_changes_nothing(stored, monkeypatch):
    def dump():
        with closing(sqlite3.connect(folder / "site.db")) as database:
            return list(database.iterdump()), database.execute("PRAGMA user_version").fetchone()

    folder = stored / "north" / "state"
    before = dump()
    monkeypatch.setattr(state, "STEPS", [*state.STEPS, lambda db: db.execute("nonsense")])
    with pytest.raises(SettingsError, match="nonsense"):
        state.State(folder)
    assert dump() == before


def test_the_federation_goes_on_where_it_stopped(stored, expected, services):
    def serve(name, *arguments, state):
        return services.add(name, *arguments, "--state", stored / state)

    server = serve("server", "server", "serve", state="server")
    flags = ["--policy", stored / "policy.toml", "--server", server.url]
    sites = {
        name: serve(
            name, "site", "serve", stored / name / "stays.csv", *flags, state=f"{name}/state"
        )
        for name in ROWS
    }
    with closing(sqlite3.connect(stored / "server" / "server.db")) as database, database:
        database.execute("UPDATE sites SET url = ? WHERE name = 'east'", [sites["east"].url])
    for service in (server, *sites.values()):
        service.start()

    with fedfit.connect(server.ready().url, ADMIN) as client:
        runs = client.runs().runs
        for run, then in zip(runs, expected["runs"], strict=True):
            assert without_new_keys(run.model_dump(mode="json"), then) == then
        assert {(run.analysis, len(run.options)) for run in runs} == {("fit", 0)}
        [done] = [run.id for run in runs if run.has_result]
        assert_same(client.wait(done), expected["fit"], stored)

        for token in expected["tokens"].values():
            with fedfit.connect(server.url, token) as holder:
                assert holder.runs().total == len(runs)
        with (
            fedfit.connect(server.url, expected["revoked"]) as holder,
            pytest.raises(fedfit.FedfitError, match="token"),
        ):
            holder.runs()

        wait_online(client, sites.values())
        studies = expected["studies"]
        for again in (client.submit(studies["approved"]), client.rerun(done)):
            for update in client.follow(again.id):
                assert "approval" not in update.run.why_waiting()
            error = client.wait(again.id).coef - expected["fit"]["coef"]
            assert (
                np.abs(error) < list(expected["fit"]["summary"]["std_error"].values())[1:]
            ).all()
        assert client.describe(studies["table"]).overall.rows.value == sum(ROWS.values())

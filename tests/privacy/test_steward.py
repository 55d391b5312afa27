"""The steward's commands, beside a site that keeps running."""

import re
import time
from contextlib import closing
from datetime import date

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedfit.cli import app
from fedfit_client.data.loading import load
from fedfit_client.privacy.audit import AuditLog, Verification, fingerprint
from fedfit_client.privacy.policy import Policy, StandingRule
from fedfit_client.privacy.steward import steward as open_steward
from fedfit_client.site import Site
from fedfit_common.errors import Pending, Refused
from fedfit_common.protocol import wire
from fedfit_common.protocol.fitting import Hessian
from fedfit_common.protocol.setup import Describe
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Federation
from tests.privacy.helpers import Sites, smooth, table
from tests.support import fedfit

STUDY = {"formula": "y ~ a + b + c"}


@pytest.fixture
def sites(tmp_path):
    sites = Sites([table(100, secret=range(100))])
    with closing(AuditLog(tmp_path)) as audit:
        sites.links[0].site = Site("s0", {"data": sites.data[0]}, Policy(), tmp_path, audit)
        yield sites


@pytest.fixture
def steward(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, ["site", *arguments, "--state", str(tmp_path)])
        return str(result.exception) if result.exit_code else result.output

    return run


def proposed(sites, **study):
    with pytest.raises(Pending) as pending:
        sites.open(**study)
    return re.search(r"approve (\w+)", str(pending.value))[1]


def test_a_study_waits_until_approved_and_stops_when_withdrawn(sites, steward):
    id = proposed(sites, **STUDY)
    listing = steward("studies")
    assert f"{id}  waiting" in listing and "y, a, b, c" in listing and "secret" not in listing
    assert "approved (until" in steward("approve", id[:4])
    assert "No study is waiting" in steward("studies")
    run = sites.open(**STUDY)
    assert run.ask(Hessian())["hessian"][0] == 100
    assert proposed(sites, formula="y ~ a + b + secret") != id
    steward("reject", id, "--reason", "ethics")
    with pytest.raises(Refused, match=r"approval: .*\(ethics\)"):
        run.ask(Hessian())


def test_approval_covers_only_the_columns_shown(sites, steward):
    steward("approve", proposed(sites, **STUDY))
    question = Describe(study=Study(**STUDY), rest=["secret"], centers={"secret": 0})
    with pytest.raises(ValueError, match=r"secret|own numbers"):
        Federation(sites.links).ask(question)
    assert "secret" in steward("studies", proposed(sites, formula="y ~ ."))


def test_approval_expires(sites, steward, monkeypatch):
    steward("approve", proposed(sites, **STUDY), "--days", "1")
    run, later = sites.open(**STUDY), time.time() + 86401
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(Pending, match="expired"):
        run.ask(Hessian())
    assert "expired" in steward("studies")


def test_a_rejection_overrides_the_standing_rule(tmp_path):
    sites = Sites([table(100)], tmp_path)
    run = sites.open(**STUDY)
    state = ["--state", str(tmp_path / "s0")]
    listing = CliRunner().invoke(app, ["site", "studies", "--all", *state]).output
    assert "admitted by the standing rule" in listing
    CliRunner().invoke(app, ["site", "reject", listing.split()[0], *state])
    with pytest.raises(Refused, match="approval: "):
        run.ask(Hessian())


@pytest.mark.parametrize("rule", [{"until": date(2020, 1, 1)}, {"datasets": ["other"]}])
def test_a_standing_rule_has_bounds(rule):
    with pytest.raises(Pending):
        Sites([table(100)], standing_rule=StandingRule(**rule)).open(**STUDY)


def test_a_studys_text_stays_text(sites, steward):
    listing = steward("studies", proposed(sites, name="a\x1b[2J\n  Columns   none", **STUDY))
    assert "\x1b" not in listing and listing.count("\n  Columns") == 1
    assert "no study has the id" in steward("approve", "%")


def test_exposure_reset_and_all_else_is_in_the_audit_log(sites, steward, tmp_path):
    id = proposed(sites, **STUDY)
    proposed(sites, **STUDY)
    steward("approve", id)
    run = sites.open(**STUDY)
    with pytest.raises(Refused):
        run.ask(smooth(bandwidth=0))
    assert re.search(r"1 replies\n +With cover added +0\n", steward("exposure"))
    assert "Forgot 1 replies" in steward("reset", "data", "--reason", "new year")
    assert "data: 0 replies" in steward("exposure")
    assert steward("key").strip() == sites.links[0].site.status().key

    waiting, approved, reply, refusal, reset = log = Verification(tmp_path)
    assert not log.faults
    assert (waiting["event"], waiting["settings"]) == ("waiting", STUDY)
    assert (approved["event"], approved["approval"]) == ("approved", id)
    assert fingerprint(wire.encode(sites.links[0].seen[0][1])).items() <= reply.items()
    assert refusal["event"] == "refused" and refusal["cause"].startswith("method: ")
    assert (reset["event"], reset["reason"]) == ("reset", "new year")


def test_nothing_leaves_if_the_audit_log_cannot_be_written(sites, steward, monkeypatch):
    steward("approve", proposed(sites, **STUDY))

    def full(*_, **__):
        raise OSError("no room")

    monkeypatch.setattr(AuditLog, "append", full)
    with pytest.raises(OSError, match="no room"):
        sites.open(**STUDY)
    assert not sites.links[0].seen


@pytest.mark.parametrize("rows", [100, 99])
def test_a_renamed_file_does_not_get_a_fresh_state_folder(tmp_path, rows):
    frame = pd.DataFrame(table(100))
    frame.to_csv(old := tmp_path / "old.csv")
    Sites([load(old)], tmp_path / ".fedfit-site").open(**STUDY)
    frame[:rows].to_csv(new := tmp_path / "new.csv")
    served = fedfit("site", "serve", new, "--port", 0, cwd=tmp_path)
    assert served.returncode == 1 and "give that as --state" in served.stderr


def test_the_approval_text_admits_what_a_published_method_releases(tmp_path, steward):
    sites = Sites([table(100)], methods=["newton", "csl"], standing_rule=None)
    sites.links[0].site = Site("s0", {"data": sites.data[0]}, sites.policy, tmp_path)
    usual, published = (
        " ".join(steward("studies", proposed(sites, method=method, **STUDY)).split())
        for method in ("newton", "csl")
    )
    assert "No row" in usual and "models fitted" not in usual
    assert "No row" not in published and "models fitted" in published


def test_an_exact_approval_lifts_this_sites_cover_and_no_other_sites(tmp_path):
    def first_gap(column):
        return np.where(np.arange(100) == 0, np.nan, column)

    data = [table(100, seed) for seed in range(3)]
    data = [part | {"g": part["b"], "h": part["c"]} for part in data]
    data[0]["g"], data[1]["h"] = first_gap(data[0]["g"]), first_gap(data[1]["h"])
    sites = Sites(data, tmp_path)
    sites.fit(formula="y ~ a", loss="squared")
    studies = [{"formula": formula, "loss": "squared"} for formula in ("y ~ g", "y ~ h")]
    assert not any(sites.fit(**study).exact for study in studies)
    with open_steward(tmp_path / "s0") as steward:
        for case in steward.approvals.all():
            assert steward.approve(case.id, exact=True).decision == "exact"
    own, other = (sites.fit(**study) for study in studies)
    assert own.exact and own.rows == 299 and not other.exact

import sqlite3
from unittest.mock import Mock

import numpy as np
import pytest

from fedfit_client import runs
from fedfit_client.data.arrays import Arrays
from fedfit_client.privacy.guards.exposure import exposures, reset
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import FILE, State
from fedfit_client.site import Site
from fedfit_common.errors import (
    DataError,
    Refused,
    SettingsError,
    SiteError,
    StudyError,
    UnknownStudy,
)
from fedfit_common.families import Squared
from fedfit_common.protocol.envelope import Request
from fedfit_common.protocol.fitting import Errors, Gradient, Hessian, Point
from fedfit_common.protocol.local import LocalFit
from fedfit_common.protocol.setup import Describe, Open
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.analyses.describe import describe
from fedfit_server.federation.federation import Federation
from tests.privacy.helpers import Sites, arrays, sample, smooth, table

SEVERAL = [smooth(at) for at in (-1, 0, 1, 2)]


def refused(rule):
    return pytest.raises(Refused, match=f": {rule}: ")


def first(count, rows=100):
    return 1.0 * (np.arange(rows) < count)


def gaps(count, rows=100):
    return np.where(first(count, rows), np.nan, np.sin(np.arange(rows)))


def test_only_listed_columns_exist():
    sites = Sites([table(300)], columns=["y", "A", "b", "elsewhere"])
    assert list(sites.links[0].site.status().datasets["data"]) == ["y", "a", "b"]
    assert sites.fit(formula="y ~ .", quantile=0.5).names == ["a", "b"]
    for study in ({"formula": "y ~ c"}, {"formula": "y ~ a", "where": "c > 0"}):
        with refused("columns"):
            sites.fit(**study)


def test_a_run_keeps_its_study_and_plan():
    run = Sites([table(100)]).open(formula="y ~ .", plan={"rest": ["a"]})
    for plan in (Plan(study={"formula": "y ~ b"}), Plan(study={"formula": "y ~ ."}, rest=["b"])):
        with refused("frozen"):
            run.ask(Open(plan=plan))


def test_a_study_that_calls_itself_newton_gets_no_model_or_unsmoothed_score():
    run = Sites(arrays(200), methods=["newton", "csl"]).open()
    local = LocalFit(at=smooth(bandwidth=0).at, unit=np.ones(3), alpha=0, fixed=[])
    for question in (local, smooth(bandwidth=0)):
        with refused("method"):
            run.ask(question)
    with pytest.raises(StudyError, match="same loss"):
        run.ask(Gradient(at=smooth().at, baseline=smooth(bandwidth=0).at))


def test_a_published_method_runs_with_consent_and_the_exposure_rule_off():
    sites = Sites(arrays(200, 300, 200), methods=["dhsqr"], max_leverage=1)
    coef = sites.fit(method="dhsqr", quantile=0.5).estimates[0].coef
    np.testing.assert_allclose(coef, 1, atol=0.2)


@pytest.mark.parametrize(
    ("column", "formula"),
    [
        (first(2), "y ~ g"),
        (1 - first(2), "y ~ g"),
        (5 + first(2), "y ~ g"),
        (first(2), "g ~ a"),
        (["p"] * 2 + ["q", "r"] * 49, "y ~ g"),  # the reference level has no column
        (first(52), "y ~ g * half"),  # nor has the cell with g and not half
    ],
)
def test_a_group_of_two_is_refused_alone_and_counts_over_all_sites_under_masks(column, formula):
    data = [table(100, seed, g=column, half=first(50)) for seed in range(3)]
    data[1]["half"] = data[2]["half"] = first(50) + (np.arange(100) > 80)
    plan = {"levels": {"g": ["p", "q", "r"]}} if isinstance(column, list) else {}
    with refused("size"):
        Sites(data[1:2]).open(formula=formula, plan=plan)
    assert Sites(data).open(formula=formula, plan=plan).opened.sums[0]["rows"] == 300


def test_sizes_are_in_patients():
    data = table(100, g=first(10), patient=np.arange(100) // 5)
    assert Sites([data]).open(formula="y ~ g").opened.sums[0]["x"] == [10]
    with refused("size"):
        Sites([data], id_column="patient").open(formula="y ~ g")


def test_a_refused_study_answers_nothing():
    sites = Sites([table(100, g=first(1))])
    run = Federation(sites.links)
    with refused("size"):
        run.ask(Open(plan=Plan(study={"formula": "y ~ g"})))
    with pytest.raises(UnknownStudy):
        run.ask(Hessian())


def test_a_study_opened_under_masks_passes_the_guards_again_when_one_site_is_asked():
    run = Sites([table(100, s, g=first(n)) for s, n in enumerate([1, 9, 9])]).open(formula="y ~ g")
    assert run.ask(Hessian())["hessian"][1] == 19
    with refused("size"):
        run.ask(Hessian(), ["s0"])


def test_site_effects_pass_each_sites_own_guards():
    data = [table(rows, seed) for seed, rows in enumerate([400, 400, 6])]
    assert Sites(data).fit(formula="y ~ a", quantile=0.5).converged
    with pytest.raises(Refused, match="site s2"):
        Sites(data).fit(formula="y ~ a + site()", quantile=0.5)


def test_totals_without_a_site_that_needed_cover_are_refused(tmp_path):
    sites = Sites(arrays(200, 200, 200, 5), tmp_path)
    sites.open().exchange(SEVERAL)
    sites.restart()
    for among in ([0, 1, 2], [0]):
        with pytest.raises(Refused, match="cover: sums of 's3'"):
            sites.open(among)
    assert sites.open([0, 1, 3]).exchange(SEVERAL).sums


def test_sums_that_others_gave_alone_are_no_cover():
    sites = Sites(arrays(200, 200, 5))
    for index in (0, 1):
        sites.open([index]).exchange(SEVERAL)
    with pytest.raises(Refused, match="s2: exposure"):
        sites.open().exchange(SEVERAL)

    sites = Sites([table(100, seed, g=first(n)) for seed, n in enumerate([9, 9, 1])])
    sites.open([0, 1], formula="y ~ g")
    with pytest.raises(Refused, match="s2: size"):
        sites.open(formula="y ~ g")


def test_a_refused_question_and_a_repeated_one_use_no_room(tmp_path):
    sites = Sites(arrays(200, 200, 5), tmp_path)
    run = sites.open()
    totals = run.exchange(SEVERAL).sums

    def used():
        found = [exposures(State(tmp_path / link.name))[0] for link in sites.links]
        return [(item.replies, item.own, item.joint) for item in found]

    before = used()
    with refused("exposure"):
        run.exchange([smooth(at / 200, 1e-9) for at in range(20)])
    sites.restart()
    np.testing.assert_equal(sites.open().exchange(SEVERAL).sums, totals)
    assert used() == before


def test_a_total_that_nobody_could_read_does_not_count_against_a_small_site():
    sites = Sites(arrays(200, 200, 5))
    run = sites.open()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(sites.links[2].site, "handle", Mock(side_effect=ConnectionError))
        run.exchange(SEVERAL)
    assert sites.open(name="again").exchange(SEVERAL).sums


def test_one_stewards_reset_does_not_clear_the_others_record(tmp_path):
    sites = Sites(arrays(200, 200, 200), tmp_path)
    residuals = np.sort(sites.data[0].y - sites.data[0].x.sum(axis=1))
    sites.open().ask(smooth(residuals[100] - 1e-7, 1e-9))
    reset(State(tmp_path / "s2"), "data")
    with pytest.raises(Refused, match="s0: exposure"):
        sites.open().ask(smooth(residuals[100] + 1e-7, 1e-9))


def test_row_sets_differ_by_the_minimum_over_all_sites():
    sites = Sites([table(100, seed, g=gaps(1)) for seed in range(3)])
    sites.open(formula="y ~ a")
    assert sites.open(formula="y ~ g").opened.sums[0]["rows"] == 297
    with refused("cover"):
        study = Study(formula="y ~ g")
        Federation(sites.links[:1]).ask(Describe(study=study, centers={"y": 0}))


def test_table_one_counts_as_a_study():
    sites = Sites([table(100, g=gaps(1))])
    describe(Federation(sites.links), Study())
    assert sites.open(formula="y ~ a").opened.sums[0]["rows"] == 100
    with refused("rows"):
        sites.open(formula="y ~ g")


def test_table_one_by_site_does_not_uncover_a_site_of_one_row():
    data = [table(rows, seed) for seed, rows in enumerate([100, 100, 1])]
    study = Study(formula="y ~ a")
    sites = Sites(data)
    sites.open(formula="y ~ a")
    shown = describe(Federation(sites.links), study).sites
    assert shown["s0"] is shown["s1"] is None
    sites = Sites(data)
    assert describe(Federation(sites.links), study).sites["s0"]
    with pytest.raises(Refused, match="s2: "):
        sites.open(formula="y ~ a")


def test_one_gap_can_be_filled():
    sites = Sites([table(500, g=gaps(1, 500))])
    assert sites.fit(formula="y ~ a + g", missing="mean", quantile=0.5).rows == 500


def test_held_out_errors_are_guarded():
    with refused("size"):
        Sites(arrays(100)).open(holdout=0.02)
    x, y = sample(100)
    run = Sites([Arrays(x, y * np.exp(3 * y**2 / 10))]).open(holdout=0.5)
    with refused("exposure"):
        run.ask(Errors(at=smooth().at))


@pytest.mark.parametrize("sizes", [(30,), (10, 10, 10)])
def test_the_hessian_limit_is_the_widest_that_passes(sizes):
    run = Sites(arrays(*sizes, columns=40)).open()
    facts = run.opened.facts["s0"]
    assert facts["hessian_limit"] == 18 and ("rows" in facts) == (len(sizes) == 1)
    assert len(run.ask(Hessian(columns=np.arange(18)))["hessian"]) == 190
    with refused("share"):
        run.ask(Hessian(columns=np.arange(19)))


def test_refreshed_data_waits_for_a_reset(tmp_path):
    x, y = sample(101)
    sites = Sites([Arrays(x[:100], y[:100], "monday")], tmp_path)
    run = sites.open()
    sites.links[0].site.datasets["data"] = Arrays(x, y, "tuesday")
    assert run.ask(Hessian())["hessian"][0] == 100
    with refused("refreshed"):
        sites.open()
    reset(State(tmp_path / "s0"), "data")
    assert sites.open().opened.sums[0]["rows"] == 101
    with refused("refreshed"):
        run.ask(Hessian())


@pytest.mark.parametrize("names", [["renamed"], ["data", "copy"]])
def test_a_new_name_is_no_reset(names, tmp_path):
    data = Arrays(*sample(100), "monday")
    sites = Sites([data], tmp_path)
    sites.open()
    sites.links[0].site = Site("s0", dict.fromkeys(names, data), sites.policy, tmp_path / "s0")
    with refused("refreshed"):
        sites.open(dataset=names[-1])
    reset(State(tmp_path / "s0"), "data")
    assert sites.open(dataset=names[-1]).opened.sums[0]["rows"] == 100


def test_a_run_goes_on_after_a_reset(tmp_path):
    run = Sites(arrays(100), tmp_path).open()
    reset(State(tmp_path / "s0"), "data")
    assert run.ask(Hessian())["hessian"][0] == 100


def test_forgotten_runs_are_opened_again(monkeypatch):
    monkeypatch.setattr(runs, "MAX_CELLS", 0)
    sites = Sites(arrays(100))
    run, *_ = [sites.open(name=name) for name in "abc"]
    with pytest.raises(UnknownStudy):
        sites.links[0].site.handle(Request(study=run.run, questions=[Hessian()]))
    assert run.ask(Hessian())["hessian"][0] == 100


def test_absurd_questions_get_clear_errors():
    run = Sites(arrays(20, columns=3000)).open()
    with pytest.raises(SiteError, match="site s0: the reply would hold"):
        run.exchange([Hessian()] * 10)
    with pytest.raises(DataError, match="not finite"):
        run.ask(Gradient(at=Point(loss=Squared(), coef=np.full(3000, 1e300))))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("min_sise = 2", "min_sise"),
        ("max_leverage = 2", "max_leverage"),
        ("[standing_rule]", "needs columns"),
        ("columns = [", "not TOML"),
        ("version = 2", "version"),
    ],
)
def test_a_wrong_policy_names_its_fault(text, cause, tmp_path):
    (file := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(StudyError, match=cause):
        Policy.from_toml(file)


def test_state_is_private_and_versioned(tmp_path):
    State(tmp_path).close()
    assert (tmp_path / FILE).stat().st_mode & 0o077 == 0
    sqlite3.connect(tmp_path / FILE).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(SettingsError, match="format 99"):
        State(tmp_path)


@pytest.mark.parametrize(("limit", "shown"), [(0.9, True), (0.5, False)])
def test_table_one_keeps_to_the_policys_leverage(limit, shown):
    sites = Sites([table(100, g=np.sin(np.arange(100)) + 12 * first(1))], max_leverage=limit)
    assert (describe(Federation(sites.links), Study()).overall.numbers["g"].sd is not None) == shown

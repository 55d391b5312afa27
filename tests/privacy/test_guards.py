import sqlite3
from unittest.mock import Mock

import numpy as np
import pytest

from fedfit_client import runs
from fedfit_client.data.arrays import Arrays
from fedfit_client.data.loading import from_frame
from fedfit_client.privacy.guards.window import reset
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import FILE, State
from fedfit_client.site import Site
from fedfit_common.errors import (
    DataError,
    Pending,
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
from fedfit_common.protocol.setup import Open
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.analyses.describe import describe
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from tests.privacy.helpers import Sites, Tap, arrays, sample, smooth, table

SEVERAL = [smooth(at) for at in (-1, 0, 1, 2)]
IDS = {"stays": "patient", "labs": "mrn"}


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
    with refused("method"):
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


def test_a_sites_own_effect_must_rest_on_enough_patients():
    data = [table(rows, seed) for seed, rows in enumerate([400, 400, 2])]
    assert Sites(data).fit(formula="y ~ a", quantile=0.5).exact
    with pytest.raises(Refused, match=r"size: 'site\[T.s2\]'"):
        Sites(data).fit(formula="y ~ a + site()", quantile=0.5)


def test_the_same_study_runs_on_fewer_sites_and_does_not_uncover_a_small_one():
    data = [table(rows, seed) for seed, rows in enumerate([200, 200, 200, 1])]
    sites = Sites(data)
    whole = sites.open(formula="y ~ a").opened.sums[0]
    for among in ([0, 1, 2], [0, 1]):
        assert fit(Federation([sites.links[i] for i in among]), Study(formula="y ~ a")).converged
    for groups in ([[0, 1, 2]], [[0, 1], [2]], [[0], [1], [2]]):
        rest = sum(sites.open(among, formula="y ~ a").opened.sums[0]["y"] for among in groups)
        assert abs(whole["y"] - rest - data[3]["y"][0]) > 0.01


def test_fewer_sites_stay_exact_where_none_is_small():
    sites = Sites([table(100, seed) for seed in range(4)])
    for count in (4, 3, 2, 1):
        assert fit(Federation(sites.links[:count]), Study(formula="y ~ a", quantile=0.5)).exact


def test_sums_that_others_gave_alone_do_not_hide_a_small_site():
    data = [table(rows, seed) for seed, rows in enumerate([200, 200, 1])]
    sites = Sites(data)
    rest = sum(sites.open([index], formula="y ~ a").opened.sums[0]["y"] for index in (0, 1))
    run = sites.open(formula="y ~ a")
    assert run.covers[0] and abs(run.opened.sums[0]["y"] - rest - data[2]["y"][0]) > 0.01


def test_a_repeated_study_gets_the_same_cover(tmp_path):
    sites = Sites([table(100, seed, g=gaps(not seed)) for seed in range(3)], tmp_path)
    assert sites.fit(formula="y ~ a", quantile=0.5).exact

    def again():
        sites.restart()
        result = sites.fit(formula="y ~ g", quantile=0.5)
        assert not result.exact and "Not exact" in result.notes[-1]
        return result.estimates[0].coef

    assert again() == pytest.approx(again(), abs=1e-9)


def test_a_repeated_study_takes_no_more_room(tmp_path):
    sites, kept = Sites(arrays(100, 100, 100), tmp_path), set()
    for _ in range(3):
        assert sites.fit(quantile=0.5).exact
        kept.add(State(tmp_path / "s0").db.execute("SELECT count(*) FROM sketches").fetchone())
    assert len(kept) == 1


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
    assert sites.open().exchange([smooth(residuals[100] + 1e-7, 1e-9)]).cover


def test_a_small_site_fits_on_after_all_have_reset(tmp_path):
    sites = Sites(arrays(40, 2000, 2000), tmp_path)
    for _ in range(2):
        assert sites.fit(quantile=0.5).exact
        for link in sites.links:
            reset(State(tmp_path / link.name), "data")


def test_rows_differ_by_the_minimum_over_all_sites():
    sites = Sites([table(100, seed, g=gaps(1)) for seed in range(3)])
    assert sites.fit(formula="y ~ a").exact
    result = sites.fit(formula="y ~ g")
    assert result.exact and result.rows == 297


@pytest.mark.parametrize("lacking", [(1, 0, 0), (1, 5, 9)])
def test_a_table_one_and_then_the_main_fit_where_a_site_lacks_one_value(lacking):
    data = [table(200, seed, g=gaps(count, 200)) for seed, count in enumerate(lacking)]
    sites, study = Sites(data), {"formula": "g ~ a + b", "loss": "squared"}
    assert sites.describe(by_site=True).sites["s0"].rows.value == 200
    [ours] = (result := sites.fit(**study)).estimates
    [theirs] = Sites(data).fit(**study).estimates
    assert result.exact == (sum(lacking) > 2)
    assert (
        abs(ours.coef - theirs.coef) < 0.25 * theirs.inference.covariance.diagonal()[1:] ** 0.5
    ).all()
    assert sites.fit(formula="g ~ a + site()").converged


def test_table_one_by_site_does_not_uncover_a_site_of_one_row():
    data = [table(rows, seed) for seed, rows in enumerate([100, 100, 1])]
    shown = Sites(data).describe(by_site=True, formula="y ~ a")
    assert shown.overall.rows.value == 201 and str(shown.sites["s2"].rows) == "<3"
    rest = sum(100 * shown.sites[name].numbers["y"].mean for name in ("s0", "s1"))
    assert abs(201 * shown.overall.numbers["y"].mean - rest - data[2]["y"][0]) > 0.01
    assert not shown.exact and "Not exact for s0, s1" in shown.notes[-1]


def test_table_one_counts_over_all_sites_what_is_small_at_each():
    levels = np.where(first(2), "rare", "usual")
    shown = Sites([table(100, seed, g=levels) for seed in range(3)]).describe(formula="y ~ g")
    assert shown.exact and [str(n) for n in shown.overall.levels["g"].values()] == ["6", "294"]


def test_one_patients_many_rows_do_not_hide_each_other():
    data = table(400, patient=np.arange(400) // 5, g=gaps(5, 400))
    for id_column, exact in ((None, True), ("patient", False)):
        sites = Sites([data], id_column=id_column)
        sites.fit(formula="y ~ a", quantile=0.5)
        assert sites.fit(formula="y ~ g", quantile=0.5).exact == exact


def test_hospitals_of_two_patients_take_part_exactly():
    data = arrays(2, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 18, 19, 20, 23, 36)
    for study in ({"quantile": 0.5}, {"loss": "squared"}):
        sites = Sites(data)
        result = sites.fit(**study)
        assert result.exact and len(sites.links[0].seen) <= 1.5 * len(result.rounds) + 1


def test_two_studies_at_once_see_each_other():
    data = [table(100, seed, g=gaps(not seed)) for seed in range(3)]
    sites = Sites(data)
    submit, other = sites.links[0].submit, []

    def interrupted(message):
        if message.request.evidence and not other:
            other.append(None)
            other.append(sites.open(formula="y ~ a"))
        return submit(message)

    sites.links[0].submit = interrupted
    assert sites.open(formula="y ~ g").covers[0] > other[1].covers[0] == 0


def test_a_standing_rule_covers_only_so_many_criteria():
    sites = Sites([table(300)], max_criteria=2)
    for where in ("a > 0", "b > 0", "a > 0"):
        sites.open(formula="y ~ a", where=where)
    with pytest.raises(Pending, match="no more new criteria"):
        sites.open(formula="y ~ a", where="c > 0")


def test_subgroups_that_add_up_stay_exact():
    sites = Sites([table(300, g=np.where(first(120, 300), "T", "C"))])
    for where in ((), "g == 'T'", "g == 'C'", "a > -100", "a > 0", "a <= 0"):
        assert sites.fit(formula="y ~ b", where=where, quantile=0.5).exact


def test_data_sets_at_one_site_have_their_own_id_columns_and_can_be_retired(tmp_path):
    data = {
        name: from_frame(table(100, seed, **{id: np.arange(100) // 2}))
        for seed, (name, id) in enumerate(IDS.items())
    }
    sites = Sites([], id_column=IDS)
    for served in (data, {"labs": data["labs"]}):
        sites.links = [Tap(Site("s0", served, sites.policy, tmp_path))]
        for name in served:
            assert sites.fit(formula="y ~ .", dataset=name).estimates[0].inference.clusters == 50


def test_one_gap_can_be_filled():
    sites = Sites([table(500, g=gaps(1, 500))])
    assert abs(sites.fit(formula="y ~ a + g", missing="mean", quantile=0.5).rows - 500) <= 3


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


def test_a_run_keeps_its_export_and_the_next_is_covered():
    x, y = sample(101)
    sites = Sites([Arrays(x[:100], y[:100], "monday")])
    run = sites.open()
    sites.export(0, Arrays(x, y, "tuesday"))
    assert run.ask(Hessian())["hessian"][0] == 100
    assert sites.open().covers[0]


def test_a_corrected_value_is_covered():
    data = table(100, patient=np.arange(100))
    sites = Sites([data], id_column="patient")
    sites.open(formula="y ~ a")
    sites.export(0, data | {"y": data["y"] + first(1)})
    assert sites.open(formula="y ~ a").covers[0]


@pytest.mark.parametrize("names", [["renamed"], ["data", "copy"]])
def test_a_new_name_is_no_reset(names, tmp_path):
    x, y = sample(101)
    sites = Sites([Arrays(x[:100], y[:100], "monday")], tmp_path)
    sites.open()
    served = dict.fromkeys(names, Arrays(x, y, "tuesday"))
    sites.links[0].site = Site("s0", served, sites.policy, tmp_path / "s0")
    assert sites.open(dataset=names[-1]).covers[0]
    reset(State(tmp_path / "s0"), "data")
    assert sites.open(dataset=names[-1]).opened.sums[0]["rows"] == 101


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

"""Cox regression against R and statsmodels, and on follow-up that strains it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from statsmodels.duration.hazard_regression import PHReg

import fedfit
from fedfit import CoxRegressor, DataError, StudyError
from fedfit.local import fit_local
from fedfit_client.data.loading import from_frame
from fedfit_server.methods.cox import risk_sets
from tests.methods.cohorts import LUNG, cohort, lung


def check(model, estimates, errors, atol=1e-5):
    frame = model.summary().to_frame()
    np.testing.assert_allclose(frame.estimate, estimates, atol=atol)
    np.testing.assert_allclose(frame.std_error, errors, atol=atol)


@pytest.mark.parametrize("split_by", [None, "inst"])
def test_lung_as_in_r(split_by):
    def fit(more="", formula=LUNG, **study):
        return fedfit.fit({"formula": formula + more, **study}, lung(), split_by=split_by)

    for strata in ["inst", "site()"] if split_by else ["inst"]:
        model = fit(f" + strata({strata})", covariance="model")
        check(model, [0.009561, -0.547357, 0.597253], [0.010292, 0.181845, 0.137823])
        assert model.statistics["concordance"] == pytest.approx(0.6664524)
    model = fit(covariance="model")
    check(model, [0.011232, -0.556593, 0.469216], [0.009262, 0.168071, 0.114290])
    assert model.statistics == pytest.approx({"aic": 1454.2385, "concordance": 0.637602})
    tests = [test.statistic for test in model.result.estimates[0].survival.tests]
    assert tests == pytest.approx([1.8866814, 2.4039003, 1.3820939, 5.2413670], 1e-5)  # cox.zph
    survival = model.predict_survival(lung()[:2], [180, 360, 5000])
    np.testing.assert_allclose(
        survival, [[0.640198, 0.304595, np.nan], [0.770454, 0.49902, np.nan]], 1e-5
    )
    check(fit(), model.coef, [0.0098577, 0.1657602, 0.1261924])
    model = fit(formula=LUNG.replace("time", "month"), covariance="model")
    check(model, [0.011052, -0.571804, 0.475273], [0.009226, 0.168125, 0.114831])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    ticks=st.sampled_from([3, 30, 10**6]),
    wards=st.sampled_from([1, 2, 25]),
    late=st.booleans(),
    sites=st.integers(1, 3),
)
def test_random_tables_agree_with_statsmodels(seed, ticks, wards, late, sites):
    table = cohort(200, seed, ticks=ticks, wards=wards, late=late)
    x, y = table[["x", "z"]], table[["start"] * late + ["time", "status"]].to_numpy(float)
    fit = CoxRegressor(covariance="model").fit(x, y, sites=table.index % sites, strata=table.ward)
    entry = table.start + 0.5 if late else None  # statsmodels has a row at risk at its entry
    peer = PHReg(table.time, x, table.status, entry, table.ward, ties="efron").fit()
    check(fit, peer.params, peer.bse)

    start, stop, status, ward = (table[c].to_numpy() for c in ("start", "time", "status", "ward"))
    outlasts = (stop > stop[:, None]) | ((stop == stop[:, None]) & (status == 0))
    pairs = outlasts & (start < stop[:, None]) & (ward == ward[:, None]) & (status[:, None] == 1)
    risk = fit.predict(x)
    share = (np.sign(risk[:, None] - risk)[pairs].mean() + 1) / 2
    assert fit.model_.statistics["concordance"] == pytest.approx(share)
    assert fit.score(x, y, strata=ward) == pytest.approx(share)


def test_ties_strata_late_entry_an_offset_and_patients_as_in_r():
    table = cohort(400, 1, ticks=10, wards=2, late=True).assign(id=np.arange(400) // 2)
    study = fedfit.Study(formula="Surv(start, time, status) ~ x + z + offset(u) + strata(ward)")
    halves = {name: table[rows] for name, rows in (("a", table.id < 80), ("b", table.id >= 80))}
    for parts in {"all": table}, halves:
        data = {name: from_frame(part).restrict(None, "id") for name, part in parts.items()}
        model = fedfit.Model(fit_local(study, data))
        check(model, [0.403007, -0.642608], np.sqrt(200 / 199) * np.array([0.065284, 0.129331]))
        np.testing.assert_allclose(
            model.predict_survival(table[:1], [3, 9]), [[0.793573, 0.613196]], 1e-5
        )


def test_lung_clustered_by_institution_as_in_r():
    errors = np.sqrt(18 / 17) * np.array([0.0068887, 0.1122867, 0.117616])
    for cluster, split_by in ("inst", None), ("inst", "inst"), ("site", "inst"):
        model = fedfit.fit({"formula": LUNG, "cluster": cluster}, lung(), split_by=split_by)
        check(model, [0.011232, -0.556593, 0.469216], errors)


def test_wide_totals_come_in_several_rounds(monkeypatch):
    table = cohort(200, 2)
    whole = fedfit.fit("Surv(time, status) ~ x + z + u", table, split_by="site")
    monkeypatch.setattr(risk_sets, "_MAX_NUMBERS", 1)
    pieces = fedfit.fit("Surv(time, status) ~ x + z + u", table, split_by="site")
    assert pieces.n_rounds > whole.n_rounds
    check(pieces, whole.coef, whole.summary().to_frame().std_error, 1e-9)


def sparse(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    event, end = rng.exponential(size=rows) / np.exp(x[:, 0] - x[:, 1]), rng.exponential(2, rows)
    return x, np.column_stack([np.minimum(event, end), event < end])


def test_the_lasso_reaches_its_optimum():
    x, y = sparse(300, 10)
    fit = CoxRegressor(penalty="lasso", alpha=0.04, standardize=False, tol=1e-12)
    coef = fit.fit(x, y, sites=np.arange(300) % 2).coef_
    pull = PHReg(y[:, 0], x, y[:, 1], ties="efron").score(coef) / 300
    np.testing.assert_allclose(pull[coef != 0], 0.04 * np.sign(coef[coef != 0]), atol=1e-6)
    assert 2 <= np.count_nonzero(coef) < 10 and abs(pull).max() < 0.040001


@pytest.mark.parametrize(("rows", "columns"), [(600, 20), (150, 100)])
@pytest.mark.parametrize("penalty", ["lasso", "scad"])
def test_cross_validation_finds_the_columns_however_rows_are_split(penalty, rows, columns):
    x, y = sparse(rows, columns)
    pooled, split = (
        CoxRegressor(penalty=penalty, alpha="cv").fit(x, y, sites=sites)
        for sites in (None, np.arange(rows) % 2)
    )
    np.testing.assert_allclose(split.coef_, pooled.coef_, atol=1e-4)
    assert np.linalg.norm(pooled.coef_ - np.pad([1, -1], (0, columns - 2))) < 0.65
    assert pooled.converged_ and np.count_nonzero(pooled.coef_) < 20


def test_scikit_learn_can_search_it():
    search = GridSearchCV(CoxRegressor(penalty="lasso"), {"alpha": [0.02, 5.0]}, cv=2)
    assert search.fit(*sparse(200, 3)).best_params_ == {"alpha": 0.02}


def test_an_effect_that_fades_is_found():
    table = cohort(1500, 3)
    table.loc[(table.z == 1) & (table.time > table.time.median()), "time"] *= 4
    tests = fedfit.fit("Surv(time, status) ~ x + z", table).result.estimates[0].survival.tests
    assert tests[1].p_value < 1e-6 < tests[0].p_value


def test_a_status_is_read_as_r_reads_it():
    table = cohort(100)
    expected = fedfit.fit("Surv(time, status) ~ x", table).coef
    for labels, event in ([1, 2], "2"), (["No", "Yes"], "Yes"), ([False, True], "True"):
        model = fedfit.fit(
            "Surv(time, status) ~ x", table.assign(status=np.take(labels, table.status))
        )
        assert model.coef == pytest.approx(expected) and f"status = {event}" in str(model.summary())
    words = table.assign(status=np.take(["Living", "Dead"], table.status))
    with pytest.raises(DataError, match="name the event"):
        fedfit.fit("Surv(time, status) ~ x", words)
    assert fedfit.fit("Surv(time / 7, status == 'Dead') ~ x", words).coef == pytest.approx(expected)
    assert fedfit.fit("Surv(time, status) ~ .", table[["time", "x"]].assign(status=1)).names == [
        "x"
    ]


def test_sites_with_no_events_only_events_or_no_rows():
    table = cohort(100)
    sites = [
        table[table.status == 0],
        table[table.status == 1],
        table[:5].assign(x=[np.nan, 1] * 2 + [1], time=[1, np.nan] * 2 + [np.nan]),
    ]
    split, pooled = (fedfit.fit("Surv(time, status) ~ x + z", data) for data in (sites, table))
    check(split, pooled.coef, pooled.summary().to_frame().std_error, 1e-8)
    assert "Incomplete rows left out: 5" in str(split.summary())


def test_a_level_with_no_events_is_named():
    table = cohort(200)
    with pytest.warns(ConvergenceWarning, match="Separation: 'z'"):
        model = fedfit.fit(
            "Surv(time, status) ~ x + z", table.assign(status=table.status * table.z)
        )
    assert not model.converged


def test_a_column_that_strata_explain_is_dropped():
    table = cohort(200, wards=3)
    model = fedfit.fit(
        "Surv(time, status) ~ x + w + strata(ward)", table.assign(w=table.ward * 0.3)
    )
    assert model.coef[1] == 0 and "'w'" in model.result.notes[-1]
    assert model.coef[0] == pytest.approx(
        fedfit.fit("Surv(time, status) ~ x + strata(ward)", table).coef[0]
    )


def test_each_site_predicts_from_its_own_baseline(tmp_path):
    table = cohort(200)
    fedfit.fit("Surv(time, status) ~ x + strata(site())", table, split_by="site").save(
        tmp_path / "m"
    )
    model, pooled = (
        fedfit.load(tmp_path / "m"),
        fedfit.fit("Surv(time, status) ~ x + strata(site)", table),
    )
    new = pd.DataFrame({"x": [0.5, np.nan], "site": 2})
    np.testing.assert_allclose(
        model.predict_survival(new, [50, 90], site=2), pooled.predict_survival(new, [50, 90])
    )
    with pytest.raises(DataError, match="own baseline"):
        model.predict_survival(new, [50])


@pytest.mark.parametrize(
    ("study", "change", "cause"),
    [
        ("Surv(time, status) ~ x", {"time": -1}, "time is negative"),
        ("Surv(start, time, status) ~ x", {"start": 10**6}, "not after its start"),
        ("Surv(time, status) ~ x", {"status": 0}, "no row has an event"),
        ("Surv(time, status) ~ x", {"status": np.arange(50) % 3}, "more than two values"),
        ("Surv(time, status) ~ x", {"time": "late"}, "'time'"),
        ("Surv(time, status) ~ 1", {}, "fedfit survival"),
        ("Surv(time) ~ x", {}, r"write Surv\(time, status\)"),
        ("Surv(time, status) ~ x + time", {}, "also among the covariates"),
        ("time ~ x + strata(z)", {}, "needs a response"),
        ({"formula": "time ~ x", "family": "cox"}, {}, "go together"),
        ({"formula": "Surv(time, status) ~ x", "loss": "huber"}, {}, "go together"),
        ({"formula": "Surv(time, status) ~ x", "holdout": 0.2}, {}, "holds no rows out"),
    ],
)
def test_bad_input_gets_its_cause(study, change, cause):
    with pytest.raises((DataError, StudyError), match=cause):
        fedfit.fit(study, cohort(50).assign(**change))

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fedfit import DataError, HuberRegressor, MatrixRegressor, QuantileRegressor, StudyError
from fedfit.estimators.arrays import split
from fedfit_client.site import Site
from tests.support import shared_data

NAMES = ["age", "dose", "weight"]


def sample(rows=300, shape=(3,)):
    rng = np.random.default_rng(1)
    x, coef = rng.normal(size=(rows, *shape)), np.zeros(shape)
    coef.flat[:2] = 2, -1
    return x, 1 + x.reshape(rows, -1) @ coef.ravel() + rng.standard_t(4, rows) / 2, coef


@pytest.mark.parametrize(
    "estimator",
    [
        HuberRegressor(),
        HuberRegressor(penalty="lasso"),
        QuantileRegressor(),
        QuantileRegressor(penalty="scad"),
    ],
    ids=repr,
)
def test_scikit_learns_checks_pass(estimator):
    outcomes = check_estimator(estimator, on_skip=None)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


@pytest.mark.parametrize("kind", [HuberRegressor, QuantileRegressor])
@pytest.mark.parametrize(
    "labels",
    [
        np.arange(300) // 70,
        np.arange(300) % 4,
        list("abc" * 100),
        pd.Series(list("abc" * 100), dtype="category"),
        pl.Series(list("ab" * 150)),
    ],
    ids=["together", "mixed", "list", "pandas", "polars"],
)
def test_any_labels_give_the_pooled_fit(kind, labels):
    x, y, coef = sample()
    pooled, federated = kind().fit(x, y), kind().fit(x, y, sites=labels)
    assert len(federated.model_.result.sites) == len(set(labels))
    assert federated.coef_ == pytest.approx(pooled.coef_, abs=1e-8)
    assert federated.coef_ == pytest.approx(coef, abs=0.15)
    assert federated.converged_ and federated.n_rounds_ == pooled.n_rounds_


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_each_site_gets_its_rows_and_a_view_where_they_lie_together(labels):
    y = np.arange(len(labels), dtype=float)
    x = np.column_stack([y, -y])
    sites = split(x, y, labels)
    assert set(sites) == set(map(str, labels))
    for name, site in sites.items():
        rows = [row for row, label in enumerate(labels) if str(label) == name]
        assert site.y.tolist() == site.x[:, 0].tolist() == rows
        assert np.shares_memory(site.x, x) == (rows[-1] - rows[0] + 1 == len(rows))


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: pd.DataFrame(x, copy=False)])
def test_fit_does_not_copy_x(wrap):
    x, y, _ = sample(8000, (250,))
    estimator, sites = QuantileRegressor(penalty="scad"), np.arange(8000) // 1000
    estimator.fit(x[:500], y[:500])  # imports and schemas are not the fit's
    tracemalloc.start()
    estimator.fit(wrap(x), y, sites=sites)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frames_names_reach_the_summary_and_its_notes(frame):
    x, y, _ = sample()
    x[:, 2] = 7
    table = frame(dict(zip(NAMES, x.T, strict=True)))
    fitted = HuberRegressor().fit(table, pl.Series(y))
    assert list(fitted.summary().to_frame().index) == ["Intercept", *NAMES]
    assert "(coefficient 0): 'weight'" in str(fitted.summary())
    assert fitted.predict(table) == pytest.approx(HuberRegressor().fit(x, y).predict(x))


def test_a_gap_is_named_by_site_and_column():
    x, y, _ = sample()
    x[200, 1] = np.nan
    sites = ["north"] * 150 + ["south"] * 150
    with pytest.raises(DataError, match="site south: column 'dose' of X holds NaN"):
        HuberRegressor().fit(pd.DataFrame(x, columns=NAMES), y, sites=sites)
    with pytest.raises(DataError, match="column 1 of X holds NaN"):
        HuberRegressor().fit(x, y)
    x, y, _ = sample(shape=(4, 3))
    x[5, 2, 1] = np.inf
    with pytest.raises(DataError, match=r"X\[:, 2, 1\] holds NaN, infinity"):
        MatrixRegressor().fit(x, y)


@pytest.mark.parametrize(
    ("sites", "cause"),
    [
        ([0, 1], "a label for each of 300 rows"),
        ("hospital", "a label for each of 300 rows"),
        (["a"] * 299 + [None], "no label for row 299"),
        ([1.0] * 299 + [np.nan], "no label for row 299"),
        ([1, "1"] * 150, "both as text and as a number"),
    ],
)
def test_bad_labels_are_refused(sites, cause):
    with pytest.raises(DataError, match=cause):
        HuberRegressor().fit(*sample()[:2], sites=sites)


@pytest.mark.parametrize(
    "setting", [{"quantile": 0}, {"quantile": 1}, {"quantile": 50}, {"alpha": -1}, {"method": "x"}]
)
def test_wrong_settings_are_refused_before_any_site_is_asked(setting, monkeypatch):
    monkeypatch.setattr(Site, "handle", lambda *_: pytest.fail("a site was asked"))
    estimator = QuantileRegressor(**setting)
    with pytest.raises(StudyError, match=f"^{next(iter(setting))}: "):
        estimator.fit(*sample()[:2])
    with pytest.raises(NotFittedError):
        estimator.summary()


def test_one_round_is_not_converged_and_says_so():
    with pytest.warns(ConvergenceWarning, match="max_rounds"):
        fitted = QuantileRegressor(0.9, max_rounds=1).fit(*sample()[:2])
    lines = str(fitted.summary()).splitlines()
    assert not fitted.converged_ and not fitted.summary().to_frame().converged.any()
    assert lines[0].startswith("!! NOT CONVERGED") and lines[-1].startswith("!! ")


def test_four_rows_give_coefficients_and_the_reason_for_no_standard_errors():
    x, y = [[1, 0], [2, 1], [3, 5], [4, 2]], [1.0, 3.1, 7.9, 6.2]
    fitted = HuberRegressor(standard_errors=True).fit(x, y)
    assert fitted.predict(x) == pytest.approx(y, abs=0.2)
    assert "No standard errors: 4 rows are too few" in str(fitted.summary())
    assert fitted.summary().to_frame().std_error.isna().all()


def test_several_quantiles_keep_their_order_and_never_cross():
    x, y, _ = sample()
    y = y * (1.5 + np.tanh(x[:, 2]))
    quantiles = np.array([0.9, 0.1, 0.5])
    fitted = QuantileRegressor(quantiles).fit(x, y)
    assert fitted.coef_.shape == (3, 3) and fitted.bandwidth_.shape == (3,)
    assert fitted.alpha_ is None and fitted.threshold_ is None
    assert (y[:, None] < fitted.predict(x)).mean(axis=0) == pytest.approx(quantiles, abs=0.04)
    far = 30 * x
    raw = far @ fitted.coef_.T + fitted.intercept_
    assert (raw[:, 0] < raw[:, 1]).any()
    assert (np.diff(fitted.predict(far)[:, [1, 2, 0]]) >= 0).all()
    assert 0.3 < fitted.score(x, y) < 1


def test_engels_lines_cross_at_a_low_income_but_the_predictions_do_not():
    engel = pd.read_csv(shared_data("engel.csv"))
    fitted = QuantileRegressor([0.1, 0.9], bandwidth=0).fit(engel[["income"]], engel.foodexp)
    assert fitted.intercept_ + 100 * fitted.coef_[:, 0] == pytest.approx([150.3, 136.0], abs=0.1)
    predicted = fitted.predict(pd.DataFrame({"income": [100]}))
    assert predicted[0] == pytest.approx([136.0, 150.3], abs=0.1)


def test_a_search_over_a_pipeline_passes_the_sites_on():
    x, y, _ = sample()
    search = GridSearchCV(
        make_pipeline(StandardScaler(), QuantileRegressor(0.8, penalty="lasso")),
        {"quantileregressor__alpha": np.array([1e-3, 1.0])},
        scoring=make_scorer(mean_pinball_loss, alpha=0.8, greater_is_better=False),
        cv=3,
    ).fit(x, y, quantileregressor__sites=np.arange(300) % 2)
    best = search.best_estimator_[-1]
    assert best.alpha_ == 1e-3 and best.model_.result.sites == ["0", "1"]


def test_matrices():
    x, y, coef = sample(500, (5, 4))
    fitted = MatrixRegressor().fit(x, y, sites=np.arange(500) // 100)
    assert fitted.coef_ == pytest.approx(coef, abs=0.2)
    assert fitted.rank_ == np.linalg.matrix_rank(fitted.coef_, rtol=1e-8)
    assert MatrixRegressor(alpha=0.2).fit(x, y).rank_ == 1
    assert fitted.alpha_ > 0 and fitted.threshold_ > 0 and fitted.bandwidth_ is None
    expected = fitted.intercept_ + np.einsum("npq,pq->n", x, fitted.coef_)
    assert fitted.predict(x) == pytest.approx(expected)
    assert cross_val_score(MatrixRegressor("squared", alpha=0.01), x, y, cv=2).min() > 0.8
    with pytest.raises(DataError, match=r"needs \(n, 5, 4\)"):
        fitted.predict(x[:, :, :3])
    with pytest.raises(DataError, match=r"must have shape \(observations, p, q\)"):
        MatrixRegressor().fit(x[:, 0], y)


@pytest.mark.parametrize(
    ("estimator", "shape"),
    [
        (MatrixRegressor(method="csl", alpha=0.02), (3, 3)),
        (QuantileRegressor(method="dhsqr", penalty="lasso"), (6,)),
        (HuberRegressor(method="average"), (3,)),
    ],
)
def test_published_methods_pass_through(estimator, shape):
    x, y, coef = sample(900, shape)
    estimator.fit(x, y, sites=np.arange(900) // 300)
    assert estimator.coef_ == pytest.approx(coef, abs=0.25)
    assert f"{estimator.method}, {estimator.n_rounds_} rounds" in str(estimator.summary())
    assert estimator.model_.plot().data


@pytest.mark.parametrize("codes", [pd.Categorical(np.arange(300) % 3), list("abc" * 100)])
def test_a_factor_is_not_taken_for_an_amount(codes):
    x, y, _ = sample()
    with pytest.raises(DataError, match="must hold numbers, unlike 'ward'"):
        HuberRegressor().fit(pd.DataFrame(x, columns=NAMES).assign(ward=codes), y)


@pytest.mark.parametrize("third", [np.ones(40), np.arange(40) % 3 + 1])
def test_weights_are_never_taken_for_site_labels(third):
    x = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(StudyError, match="sample_weight"):
        HuberRegressor().fit(x, x[:, 0], third)
    assert HuberRegressor().fit(x, x[:, 0], ["a", "b"] * 20).model_.result.sites == ["a", "b"]


def test_alpha_without_a_penalty_is_an_error():
    x = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(StudyError, match="set `penalty`"):
        QuantileRegressor(alpha=10).fit(x, x[:, 0])

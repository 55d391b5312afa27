"""Logistic regression against R and statsmodels, and on inputs that have no optimum."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import fedfit
from fedfit import DataError, LogisticClassifier, MatrixRegressor, Study, StudyError
from tests.methods.helpers import fit, theta
from tests.methods.references import fitted_each_way

PRETERM = {"formula": "I(GA.at.outcome < 259) ~ Group + Age + Black", "family": "binomial"}


def sample(rows, coef, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, *np.shape(coef)))
    return x, 1.0 * (rng.random(rows) < expit(x.reshape(rows, -1) @ np.ravel(coef) - 1))


@pytest.mark.parametrize("way", ["pooled", "split", pytest.param("served", marks=pytest.mark.slow)])
def test_preterm_births_as_in_r(way, services):
    [model] = fitted_each_way(way, services, "opt.csv", "Clinic", PRETERM | {"covariance": "model"})
    frame = model.summary().to_frame()
    np.testing.assert_allclose(
        frame.estimate, [-3.149951, -0.067076, 0.037926, 0.655775], atol=1e-5
    )
    # With R's epsilon at 1e-14. At its default they come from the last iteration but one.
    np.testing.assert_allclose(frame.std_error, [0.512464, 0.205244, 0.017739, 0.207214], atol=1e-5)
    np.testing.assert_allclose(
        frame[["ratio", "ratio_upper"]], np.exp(frame[["estimate", "upper"]])
    )
    assert model.statistics["aic"] == pytest.approx(648.3699, abs=1e-4)
    assert model.result.rows == 823 and model.n_rounds <= 10
    assert "Odds ratios" in str(model.summary())


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), strength=st.floats(0, 1.5), sites=st.integers(1, 6))
def test_random_tables_agree_with_statsmodels(seed, strength, sites):
    x, y = sample(600, [strength, -strength, 0], seed)
    x = x * [1, 1e3, 1e-3] + [0, 5e3, 1]
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    [estimate] = fit(x, y, sites, family="binomial").estimates
    np.testing.assert_allclose(estimate.inference.values, expected.params, rtol=1e-6)
    np.testing.assert_allclose(estimate.inference.covariance.diagonal() ** 0.5, expected.bse, 1e-5)
    assert estimate.statistics["deviance"] == pytest.approx(expected.deviance)


def test_the_lasso_agrees_with_scikit_learn():
    x, y = sample(500, np.append([1, -1, 0.5], np.zeros(77)))
    ours = LogisticClassifier(penalty="lasso", alpha=0.02, standardize=False).fit(x, y)
    theirs = LogisticRegression(l1_ratio=1, alpha=500 * 0.02, solver="saga", tol=1e-9)
    np.testing.assert_allclose(ours.coef_, theirs.fit(x, y).coef_[0], atol=1e-4)
    np.testing.assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-4)


def test_scad_finds_the_true_columns():
    x, y = sample(3000, np.append([1, -1, 0.7], np.zeros(97)))
    model = LogisticClassifier(penalty="scad", standard_errors=True).fit(x, y, sites=y * 0)
    assert model.coef_.nonzero()[0].tolist() == [0, 1, 2]
    np.testing.assert_allclose(model.coef_[:3], LogisticClassifier().fit(x[:, :3], y).coef_, 1e-3)


@pytest.mark.parametrize("rows", [300, 3000], ids=["by refitting", "on the surrogate"])
def test_cross_validation_is_near_the_best_alpha(rows):
    truth = np.append([1.5, -1, 1, 0.5], np.zeros(96))
    (x, y), (new, outcome) = sample(rows, truth), sample(20_000, truth, seed=1)

    def deviance(alpha):
        model = LogisticClassifier(penalty="lasso", alpha=alpha).fit(x, y)
        return -np.log(model.predict_proba(new)[range(len(new)), outcome.astype(int)]).mean()

    assert deviance("cv") < 1.02 * min(map(deviance, np.geomspace(0.002, 0.1, 8)))


def test_matrix_covariates():
    truth = np.outer([1, -1, 0, 0.5, 0], [0.5, 0.5, -0.5, 0])
    x, y = sample(4000, truth)
    model = MatrixRegressor(family="binomial", alpha="auto").fit(x, y, sites=np.arange(4000) % 3)
    assert model.converged_ and model.rank_ == 1
    assert np.linalg.norm(model.coef_ - truth) < 0.4 * np.linalg.norm(truth)
    assert model.predict(x).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("sites", [1, 4])
@pytest.mark.parametrize("size", [1, 3, 40])
@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_level_without_events_is_named(rows, size, sites):
    x, y = sample(rows, [1, 0])
    x[:, 1], y[:size] = np.arange(rows) < size, 0
    [estimate] = fit(x, y, sites, family="binomial").estimates
    assert not estimate.converged and estimate.inference is None
    assert estimate.reason.startswith("Separation: 'x1' predicts")


@pytest.mark.parametrize("penalty", [None, "scad"])
def test_complete_separation_is_named(penalty):
    x, _ = sample(300, [1, 0])
    [estimate] = fit(x, x[:, 0] > 0.2, 3, family="binomial", penalty=penalty).estimates
    assert not estimate.converged and estimate.reason.startswith("Separation: 'x0'")
    assert fit(x, x[:, 0] > 0.2, 3, family="binomial", penalty="lasso").converged


def test_rare_events_and_strong_effects_are_no_separation():
    x, _ = sample(50_000, [1, 0])
    draws = np.random.default_rng(1).random(50_000)
    for eta in (x[:, 0] - 8, 400 * x[:, 0]):
        y = 1.0 * (draws < expit(eta))
        result = fit(x, y, 3, family="binomial")
        assert result.converged
        np.testing.assert_allclose(
            (y - expit(theta(result) @ np.c_[y * 0 + 1, x].T)) @ x, 0, atol=1e-4
        )


def test_sites_with_no_events_or_only_events():
    x, y = sample(400, [1, -1])
    order = np.argsort(y)
    split = fit(x[order], y[order], [100, 390], family="binomial")
    np.testing.assert_allclose(theta(split), theta(fit(x, y, family="binomial")), atol=1e-8)


def test_an_offset_and_held_out_rows():
    x, y = sample(2000, [1, 1])
    table = pd.DataFrame({"y": y, "a": x[:, 0], "b": x[:, 1]})
    study = {"formula": "y ~ a + offset(b)", "family": "binomial"}
    expected = sm.GLM(y, sm.add_constant(x[:, 0]), sm.families.Binomial(), offset=x[:, 1]).fit()
    np.testing.assert_allclose(fedfit.fit(study, table).predict(table), expected.mu, rtol=1e-6)
    held = fedfit.fit(study | {"holdout": 0.5}, table).result.estimates[0].held_out
    assert held.deviance == pytest.approx(expected.deviance / 2000, rel=0.1)


@pytest.mark.parametrize(
    ("y", "cause"), [([0, 1, 2] * 10, "0 or 1"), ([0] * 30, "the same in every row")]
)
def test_responses_that_have_no_odds(y, cause):
    with pytest.raises(DataError, match=cause):
        fit(sample(30, [1])[0], y, family="binomial")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"family": "binomial", "loss": "huber"}, "not both"),
        ({"family": "binomial", "quantile": 0.9}, 'need loss = "quantile"'),
        ({"loss": "binomial"}, "goes by `family`"),
        ({"family": "gamma"}, "must be one of 'binomial'"),
    ],
)
def test_settings_that_do_not_go_together(wrong, cause):
    with pytest.raises(StudyError, match=cause):
        Study.parse(wrong)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_checks_pass():
    check_estimator(LogisticClassifier(), on_skip=None)


@pytest.mark.parametrize("odd", [None, "a rare level", "a pattern in the rows"])
def test_a_large_table_starts_from_a_sample_and_ends_at_the_optimum(odd):
    x, y = sample(120_000, [1, -1, 0])
    if odd == "a rare level":
        x[:, 2] = np.isin(np.arange(120_000), np.arange(1, 240, 6))
    elif odd:
        y[::6] = np.random.default_rng(1).random(20_000) < 0.01
    [estimate] = fit(x, y, 2, family="binomial").estimates
    expected = sm.Logit(y, sm.add_constant(x)).fit(cov_type="HC0", disp=False)
    np.testing.assert_allclose(estimate.inference.values, expected.params, atol=1e-5)
    np.testing.assert_allclose(estimate.inference.covariance.diagonal() ** 0.5, expected.bse, 0.03)

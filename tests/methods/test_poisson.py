"""Poisson regression against R and statsmodels, and on counts that strain it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

import fedfit
from fedfit import DataError, PoissonRegressor
from tests.methods.helpers import fit, theta
from tests.methods.references import fitted_each_way

STAYS = {"formula": "los ~ procedure + sex + age75 + admit", "family": "poisson"}
ERRORS = {
    "model": [0.015848, 0.012181, 0.011812, 0.012449, 0.012124],
    "robust": [0.027578, 0.021709, 0.022077, 0.022961, 0.021274],
}


def sample(rows, coef, intercept=0.5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(coef)))
    return x, rng.poisson(np.exp(intercept + x @ coef)).astype(float)


@pytest.mark.parametrize("way", ["pooled", "split", "served"])
def test_lengths_of_stay_as_in_r(way, services):
    studies = [STAYS | {"covariance": covariance} for covariance in ERRORS]
    models = fitted_each_way(way, services, "azpro.csv", "hospital", *studies)
    for model, errors in zip(models, ERRORS.values(), strict=True):
        frame = model.summary().to_frame()
        expected = [1.455985, 0.960337, -0.123930, 0.122217, 0.326594]
        np.testing.assert_allclose(frame.estimate, expected, atol=1e-5)
        np.testing.assert_allclose(frame.std_error, errors, atol=1e-5)
        assert model.n_rounds <= 10 and "Rate ratios" in str(model.summary())


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), rate=st.floats(-3, 14), range_=st.floats(0, 4))
def test_rates_agree_with_statsmodels(seed, rate, range_):
    """Up to counts of millions, over times that differ by orders of magnitude."""
    rng = np.random.default_rng(seed)
    x, years = rng.normal(size=400), np.exp(rng.uniform(-range_, range_, 400))
    y = rng.poisson(years * np.exp(rate + x / 2))
    table = pd.DataFrame({"y": y, "x": x, "years": years, "site": np.arange(400) % 3})
    study = {"formula": "y ~ x + offset(log(years))", "family": "poisson", "covariance": "model"}
    model = fedfit.fit(study, table, split_by="site")
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Poisson(), exposure=years).fit(tol=1e-10)
    np.testing.assert_allclose(model.predict(table), expected.mu, rtol=1e-6)
    np.testing.assert_allclose(model.summary().to_frame().std_error, expected.bse, rtol=1e-4)
    assert model.statistics == pytest.approx(
        {"aic": expected.aic, "deviance": expected.deviance}, 1e-4
    )


def test_a_linear_predictor_beyond_700_on_the_way():
    x, y = sample(20_000, [0.0])
    x[0], y[0] = 1e3, 1e6  # the first step takes this row far past any count
    result = fit(x, y, 3, family="poisson")
    assert result.converged
    z = sm.add_constant(x)
    np.testing.assert_allclose((y - np.exp(z @ theta(result))) @ z / y.sum(), 0, atol=1e-6)


def test_a_level_without_counts_is_named():
    x, y = sample(500, [0.5, 0])
    x[:, 1], y[:12] = np.arange(500) < 12, 0
    [estimate] = fit(x, y, 3, family="poisson").estimates
    assert not estimate.converged and estimate.reason.startswith("Separation: 'x1'")


def test_a_site_without_counts():
    x, y = sample(400, [0.5, -0.5], intercept=-1)
    order = np.argsort(y)
    split = fit(x[order], y[order], [100], family="poisson")
    np.testing.assert_allclose(theta(split), theta(fit(x, y, family="poisson")), atol=1e-8)


@pytest.mark.parametrize("settings", [{"penalty": "scad"}, {"penalty": "lasso", "alpha": "cv"}])
def test_penalties(settings):
    truth = np.append([0.6, -0.4, 0.3], np.zeros(97))
    model = PoissonRegressor(**settings).fit(*sample(2000, truth))
    assert model.converged_ and np.linalg.norm(model.coef_ - truth) < 0.12


@pytest.mark.parametrize(("y", "cause"), [([1, -1] * 15, "count from 0"), ([0] * 30, "is zero")])
def test_responses_that_are_no_counts(y, cause):
    with pytest.raises(DataError, match=cause):
        fit(sample(30, [1])[0], y, family="poisson")


def test_scikit_learns_checks_pass():
    check_estimator(PoissonRegressor(), on_skip=None)

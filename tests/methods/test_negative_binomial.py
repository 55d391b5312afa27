"""Negative binomial regression against R and statsmodels, and on counts that strain it."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import fedfit
from tests.methods.helpers import fit, theta
from tests.methods.references import fitted_each_way

FAMILY = {"family": "negative_binomial"}
STAYS = FAMILY | {"formula": "los ~ procedure + sex + age75 + admit", "covariance": "model"}


def counts(rng, mean, size):
    return rng.poisson(mean * rng.gamma(size, 1 / size, len(mean))).astype(float)


@pytest.mark.parametrize("way", ["pooled", "split"])
def test_lengths_of_stay_as_in_r(way, services):
    [model] = fitted_each_way(way, services, "azpro.csv", "hospital", STAYS)
    frame = model.summary().to_frame()
    expected = [1.417656, 0.981105, -0.126438, 0.120082, 0.370691]
    np.testing.assert_allclose(frame.estimate, expected, atol=1e-5)
    errors = [0.023574, 0.018298, 0.019064, 0.020229, 0.019000]
    np.testing.assert_allclose(frame.std_error, errors, atol=1e-5)
    assert model.statistics["theta"] == pytest.approx(6.246012, abs=1e-4)
    assert model.n_rounds <= 25 and "Rate ratios" in str(model.summary())


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), rate=st.floats(0.5, 14), size=st.floats(-2.5, 1.5))
def test_rates_agree_with_statsmodels(seed, rate, size):
    """Up to counts of millions."""
    rng = np.random.default_rng(seed)
    x, years = rng.normal(size=400), np.exp(rng.uniform(-2, 2, 400))
    y = counts(rng, years * np.exp(rate + x / 2), np.exp(size))
    table = pd.DataFrame({"y": y, "x": x, "years": years, "site": np.arange(400) % 3})
    study = FAMILY | {"formula": "y ~ x + offset(log(years))", "covariance": "model"}
    model = fedfit.fit(study, table, split_by="site")
    found = model.statistics
    family = sm.families.NegativeBinomial(alpha=1 / found["theta"])
    expected = sm.GLM(y, sm.add_constant(x), family, exposure=years).fit(tol=1e-12)
    np.testing.assert_allclose(model.predict(table), expected.mu, rtol=1e-4)
    np.testing.assert_allclose(model.summary().to_frame().std_error, expected.bse, rtol=1e-4)
    assert (found["aic"], found["deviance"]) == pytest.approx((expected.aic + 2, expected.deviance))
    best = optimize.minimize_scalar(
        lambda t: -stats.nbinom.logpmf(y, np.exp(t), 1 / (1 + expected.mu / np.exp(t))).sum(),
        (size - 1, size + 1),
    )
    assert found["theta"] == pytest.approx(np.exp(best.x), 1e-4)
    assert model.n_rounds <= 25


@pytest.mark.parametrize("mean", [0.5, 5, 1e6])
def test_no_overdispersion_gives_the_poisson_fit(mean, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 1))
    y = rng.binomial(round(4 * mean), 0.25 * np.exp(x[:, 0] / 5))
    result = fit(x, y, 3, **FAMILY)
    np.testing.assert_allclose(theta(result), theta(fit(x, y, family="poisson")), atol=1e-7)
    fedfit.Model(result).save(tmp_path / "model.json")
    model = fedfit.load(tmp_path / "model.json")
    assert model.converged and model.statistics["theta"] == math.inf
    assert "no overdispersion" in str(model.summary()) and model.n_rounds <= 25
    [exported] = json.loads(model.summary().to_json())["estimates"]
    assert exported["statistics"]["theta"] is None


def test_one_huge_count_does_not_hide_the_others_overdispersion():
    rng = np.random.default_rng(1)
    x, y = np.arange(300)[:, None] == 0, counts(rng, np.full(300, 4), 1)
    y[0] = 1e6
    [estimate] = fit(x, y, 2, **FAMILY).estimates
    assert estimate.converged and 0.7 < estimate.statistics["theta"] < 1.4


def test_a_level_without_counts_is_named():
    x, y = np.arange(500)[:, None] < 12, counts(np.random.default_rng(0), np.full(500, 3), 2)
    [estimate] = fit(x, y * ~x[:, 0], 3, **FAMILY).estimates
    assert not estimate.converged and estimate.reason.startswith("Separation: 'x0'")


def test_too_few_rounds_are_never_called_converged():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 1)), counts(rng, np.full(300, 30), 20)
    whole = fit(x, y, **FAMILY).estimates[0]
    cut = [fit(x, y, max_rounds=most, **FAMILY).estimates[0] for most in range(1, 14, 2)]
    assert not cut[0].converged and cut[-1].converged
    assert all(e.dispersion == pytest.approx(whole.dispersion, 1e-4) for e in cut if e.converged)


@pytest.mark.parametrize("settings", [{"penalty": "scad"}, {"penalty": "lasso", "alpha": "cv"}])
def test_penalties(settings):
    rng, truth = np.random.default_rng(0), np.append([0.6, -0.4, 0.3], np.zeros(97))
    x = rng.normal(size=(2000, 100))
    result = fit(x, counts(rng, np.exp(2 + x @ truth), 5), holdout=0.2, **FAMILY, **settings)
    [estimate] = result.estimates
    assert estimate.converged and np.linalg.norm(estimate.coef - truth) < 0.1
    assert 4 < estimate.statistics["theta"] < 6 and 0.9 < estimate.held_out.deviance < 1.3

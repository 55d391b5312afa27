"""Accuracy, selection and coverage on simulated data with a known truth."""

import numpy as np
import pytest
import statsmodels.api as sm

from fedfit.experiments.simulations import low_rank, sparse
from fedfit.local import fit_local
from fedfit_client.data.arrays import Arrays
from fedfit_common.study.definition import Study
from fedfit_server.results.statistics import coefficients
from tests.methods.coverage import MODELS, PAIRED, SETTINGS, Visits, coverage
from tests.methods.helpers import fit
from tests.methods.trials import against_the_true_support, shifted, weakest

NOISES = [(noise, varying) for noise in ("normal", "t3", "cauchy") for varying in (False, True)]
WEAK = weakest(4000, 100)


@pytest.mark.parametrize(("noise", "varying"), NOISES)
@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_scad_has_oracle_accuracy(noise, varying, seeds):
    samples = (
        sparse(20_000, 500, noise=noise, heteroscedastic=varying, seed=s) for s in range(seeds)
    )
    ratio, f1, rounds = against_the_true_support(samples, 40)
    assert ratio <= 1.15
    assert f1 >= 0.99
    assert rounds <= 20


@pytest.mark.parametrize(
    "design",
    [
        {"quantile": 0.1, "noise": "t3", "heteroscedastic": True},
        {"quantile": 0.9, "noise": "cauchy"},
        {"coefficients": [WEAK] * 5},
        {"coefficients": [WEAK, -WEAK, WEAK, -WEAK, WEAK]},
        {"correlation": 0.95, "noise": "t3"},
    ],
    ids=str,
)
@pytest.mark.parametrize("penalty", ["scad", "mcp"])
@pytest.mark.slow
def test_away_from_that_design(design, penalty):
    samples = (sparse(4000, 100, seed=seed, **design) for seed in range(5))
    assert against_the_true_support(samples, 8, penalty, design.get("quantile", 0.5))[0] <= 1.5


def test_many_more_columns_than_a_site_has_rows():
    samples = (sparse(1000, 5000, noise="t3", seed=seed) for seed in range(2))
    assert against_the_true_support(samples, 5)[0] <= 1.5


def test_sites_with_shifted_covariates():
    samples = (shifted(sparse(4000, 100, noise="t3", seed=seed), 8) for seed in range(5))
    assert against_the_true_support(samples, 8)[0] <= 1.5


@pytest.mark.parametrize("rows", [150, 1500], ids=["by refitting", "on the surrogate"])
def test_cross_validation_is_near_the_best_alpha(rows):
    sample = low_rank(rows, (10, 10), noise="t2.1", rank=2, seed=3)
    [tuned] = fit(sample.x, sample.y, 3).estimates
    others = [fit(sample.x, sample.y, alpha=tuned.alpha * k).estimates[0] for k in (0.2, 0.5, 2, 5)]
    errors = [sample.error(e.intercept, e.coef) for e in (tuned, *others)]
    assert errors[0] <= 1.15 * min(errors)
    assert errors[0] < min(errors[1], errors[-1])


def test_the_plug_in_alpha_recovers_the_rank():
    sample = low_rank(5000, (20, 20), noise="t2.1", seed=0)
    [estimate] = fit(sample.x, sample.y, 5, alpha="auto").estimates
    assert np.linalg.matrix_rank(estimate.coef.reshape(20, 20), rtol=1e-9) == 3


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_intervals_cover(setting, model):
    assert coverage(setting, MODELS[model], 2000)[0].min() >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("setting", PAIRED)
def test_intervals_of_likelihoods_and_mixed_models_cover(setting):
    """Maximum likelihood understates the variance of a dozen groups, which costs two points."""
    assert coverage(setting, PAIRED[setting][0], 2000)[0].min() >= 0.92


@pytest.mark.parametrize(
    ("setting", "model"),
    [
        pytest.param("the same, 10,000 rows", "Huber", marks=pytest.mark.slow),
        ("counts, 3,000 rows", "Median"),
        ("a level of 2 rows", "Squared"),
        ("a level of 5 rows, three times as wide", "Huber"),
        ("5 clusters", "Squared"),
    ],
)
def test_intervals_cover_where_the_plain_sandwich_fails(setting, model):
    covered, withheld = coverage(setting, MODELS[model], 100)
    assert covered.min() >= 0.9 and not withheld.any()


def test_a_level_of_one_row_gets_no_interval_and_the_others_keep_theirs():
    covered, withheld = coverage("a level of 1 row", MODELS["Squared"], 20)
    assert withheld.tolist() == [1, 0] and covered[1] > 0.8


def test_small_samples_get_the_jackknife():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    inference = fit(x, y, 3, loss="squared").estimates[0].inference
    expected = sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC3").cov_params()
    np.testing.assert_allclose(inference.covariance, expected * 60 / 57, rtol=1e-8)


def test_the_classical_covariance_matches_statsmodels():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    result = fit(x, y, 3, loss="squared", covariance="model")
    intervals = [(row.lower, row.upper) for row in coefficients(result, result.estimates[0])]
    np.testing.assert_allclose(intervals, sm.OLS(y, sm.add_constant(x)).fit().conf_int())


@pytest.mark.parametrize("clustered", [False, True])
def test_least_squares_errors_match_statsmodels(clustered):
    rng, patients = np.random.default_rng(0), np.arange(4000) // 5
    x = rng.normal(size=(4000, 2)) + rng.normal(3, 1, (800, 2))[patients]
    y = x @ [1, 2] + x[:, 0] * rng.normal(size=4000) + 3 * rng.normal(size=800)[patients]
    kind = Visits if clustered else Arrays
    data = {"a": kind(x[:150], y[:150]), "b": kind(x[150:], y[150:])}
    inference = fit_local(Study(loss="squared"), data).estimates[0].inference
    robust = (
        {"cov_type": "cluster", "cov_kwds": {"groups": patients}}
        if clustered
        else {"cov_type": "HC1"}
    )
    expected = sm.OLS(y, sm.add_constant(x)).fit(**robust)
    np.testing.assert_allclose(inference.covariance, expected.cov_params(), rtol=1e-8)
    assert inference.clusters == (800 if clustered else None)


def test_a_sparse_fit_is_refitted_for_its_errors():
    sample = sparse(1500, 80, noise="t3")
    model = {"threshold": 2.0, "standard_errors": True}
    [lasso] = fit(sample.x, sample.y, 3, penalty="lasso", **model).estimates
    [plain] = fit(sample.x[:, lasso.coef != 0], sample.y, **model).estimates
    assert lasso.inference.conditional
    np.testing.assert_allclose(lasso.inference.values, plain.inference.values, atol=1e-4)
    np.testing.assert_allclose(
        lasso.inference.covariance, plain.inference.covariance, rtol=0.02, atol=1e-5
    )

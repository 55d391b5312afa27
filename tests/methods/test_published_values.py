"""Public data sets on which the right answer is known."""

import numpy as np
import pandas as pd
import pytest

from fedfit.experiments import beijing
from fedfit_server.results.statistics import coefficients
from tests.methods.helpers import check_loss, fit, objective, residuals, theta
from tests.support import shared_data

MODELS = {
    "engel": ("foodexp", ["income"]),
    "stackloss": ("stack.loss", ["Air.Flow", "Water.Temp", "Acid.Conc."]),
    "azpro": ("los", ["procedure", "sex", "age75", "admit"]),
    "opt": ("Birthweight", ["Age", "BMI", "Group"]),
}


def read(name):
    response, columns = MODELS[name]
    table = pd.read_csv(shared_data(f"{name}.csv"))[[response, *columns]].dropna()
    x = pd.get_dummies(table[columns], drop_first=True)
    return x.to_numpy(float), table[response].to_numpy(float)


@pytest.mark.parametrize("sites", [1, 4])
def test_engel_exact_quantiles(sites):
    result = fit(*read("engel"), sites, quantile=(0.1, 0.5, 0.9), bandwidth=0)
    expected = [(110.14157, 0.401766), (81.48225, 0.560181), (67.35087, 0.686299)]
    assert result.converged
    np.testing.assert_allclose([theta(result, i) for i in range(3)], expected, rtol=2e-6)


@pytest.mark.parametrize(
    ("quantile", "quantreg"),
    [(0.1, (0.0402, 0.0399)), (0.5, (0.0283, 0.0373)), (0.9, (0.0285, 0.028))],
)
def test_engel_standard_errors(quantile, quantreg):
    inference = fit(*read("engel"), 4, quantile=quantile).estimates[0].inference
    assert min(abs(inference.covariance[1, 1] ** 0.5 / value - 1) for value in quantreg) < 0.25


@pytest.mark.parametrize("sites", [1, 3])
def test_stackloss_huber(sites):
    result = fit(*read("stackloss"), sites, threshold=1.345 * 2.4407138)
    np.testing.assert_allclose(theta(result), [-41.0265, 0.8294, 0.9261, -0.1278], atol=6e-5)


def test_azpro_least_squares():
    expected = [3.722959, 8.176271, -1.122335, 1.126922, 2.807318]
    np.testing.assert_allclose(theta(fit(*read("azpro"), 17, loss="squared")), expected, atol=1e-6)


def test_the_automatic_threshold_reaches_the_mean_of_skewed_stays():
    result = fit(*read("azpro"), 17)
    assert theta(result)[1] == pytest.approx(8.176271, abs=1e-3)
    assert result.estimates[0].estimand == "the conditional mean"


@pytest.mark.parametrize("quantile", [0.1, 0.25, 0.5, 0.75, 0.9])
def test_intervals_on_whole_days_hold_the_exact_quantiles(quantile):
    from sklearn.linear_model import QuantileRegressor

    exact = QuantileRegressor(quantile=quantile, alpha=0).fit(*read("azpro"))
    result = fit(*read("azpro"), 17, quantile=quantile)
    rows = coefficients(result, result.estimates[0])
    for row, value in zip(rows, [exact.intercept_, *exact.coef_], strict=True):
        assert row.lower - 1e-6 <= value <= row.upper + 1e-6


@pytest.mark.parametrize(
    ("name", "quantile", "least"),
    [("azpro", 0.5, 1.6107551), ("azpro", 0.9, 1.1595709), ("opt", 0.5, 229.1455)],
)
def test_least_check_loss(name, quantile, least):
    x, y = read(name)
    exact = theta(fit(x, y, 4, quantile=quantile, bandwidth=0))
    assert check_loss(residuals(x, y, exact), quantile) == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("name", ["engel", "azpro", "opt"])
def test_default_smoothing_costs_under_one_percent(name):
    from sklearn.linear_model import QuantileRegressor

    x, y = read(name)
    levels = (0.1, 0.5, 0.9)
    result = fit(x, y, 4, quantile=levels)
    for index, level in enumerate(levels):
        least = check_loss(
            y - QuantileRegressor(quantile=level, alpha=0).fit(x, y).predict(x), level
        )
        assert check_loss(residuals(x, y, theta(result, index)), level) < 1.01 * least


@pytest.fixture(scope="module")
def days():
    return beijing.load(shared_data("beijing")).split(seed=0)


def test_beijing_with_default_settings(days):
    train, test = days
    result = fit(train.x, train.y, 12)
    errors = residuals(test.x, test.y, theta(result))
    assert result.converged
    assert len(result.rounds) <= 40
    assert np.sqrt(np.mean(errors**2)) <= 0.060
    assert np.mean(abs(errors)) <= 0.042


def test_beijing_reaches_the_pooled_optimum(days):
    x, y, _ = days[0]
    model = {"loss": "huber", "threshold": 0.1, "penalty": "nuclear", "alpha": 1e-4}
    result = fit(x, y, 12, standardize=False, **model)
    assert len(result.rounds) <= 15
    assert sum("hessian" in round.questions for round in result.rounds) == 1

    # Any scores that sum to zero, with a gradient inside the penalty's ball, bound it from below.
    close = theta(fit(x, y, standardize=False, tol=1e-15, **model))
    scores = np.clip(residuals(x, y, close), -0.1, 0.1)
    scores -= scores.mean()
    pull = np.linalg.norm(np.tensordot(scores, x, 1), 2) / len(y)
    scores *= min(1, 1e-4 / pull, 0.1 / abs(scores).max())
    bound = np.mean(scores * y - scores**2 / 2)
    assert bound <= objective(x, y, theta(result), **model) <= bound * (1 + 1e-6)

"""Small inputs on which regression tools are known to go wrong, pooled and split."""

import tracemalloc

import numpy as np
import pytest

from fedfit_common.errors import DataError, StudyError
from fedfit_common.study.definition import Study
from tests.methods.helpers import fit, theta

LOSSES = [{}, {"loss": "squared"}, {"quantile": 0.5}, {"quantile": 0.5, "bandwidth": 0}]
every_loss = pytest.mark.parametrize("loss", LOSSES, ids=str)


@pytest.fixture(params=[1, 3])
def sites(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@every_loss
def test_timestamps_keep_their_digits(loss, sites):
    elapsed = np.linspace(0, 20_000, 24)
    result = fit(1.7e12 + elapsed[:, None], 0.002 * elapsed + 5, sites, **loss)
    assert result.converged
    assert theta(result)[1] == pytest.approx(0.002, rel=1e-7)


@pytest.mark.parametrize("loss", [LOSSES[0], *LOSSES[2:]], ids=str)
def test_one_wild_response_beside_an_exact_line(loss, sites):
    x = np.arange(1.0, 17)
    result = fit(x[:, None], np.append(x[:-1], 1000), sites, **loss)
    assert result.converged
    np.testing.assert_allclose(theta(result), [0, 1], atol=1e-5)


@pytest.mark.parametrize("quantile", [0.1, 0.75])
def test_every_quantile_of_an_exact_line_is_that_line(quantile, sites):
    x = np.arange(16.0)
    result = fit(x[:, None], 2 * x + 1, sites, quantile=quantile)
    assert result.converged
    np.testing.assert_allclose(theta(result), [1, 2], atol=1e-6)


@pytest.mark.parametrize("loss", [{}, {"quantile": 0.5}], ids=str)
def test_an_outlier_of_any_size_has_the_same_effect(loss, rng):
    x = rng.normal(size=(400, 2))
    y = x @ [1, 2] + rng.normal(size=400)
    mild, wild = (fit(x, np.append(size, y[1:]), **loss) for size in (1e3, 1e13))
    assert wild.converged
    np.testing.assert_allclose(theta(wild), theta(mild), atol=0.03)


@pytest.mark.parametrize("loss", [*LOSSES, {"quantile": 0.9}, {"penalty": "scad", "alpha": "cv"}])
@pytest.mark.parametrize("value", [2.8, 0])
def test_a_constant_response(loss, value, sites, rng):
    result = fit(rng.normal(size=(60, 2)), np.full(60, value), sites, **loss)
    assert result.converged
    np.testing.assert_allclose(theta(result), [value, 0, 0], atol=1e-9)


@every_loss
def test_a_redundant_dummy_is_named_and_dropped(loss, sites, rng):
    days = np.eye(7)[rng.integers(7, size=210)]
    y = days @ np.arange(7) + rng.normal(size=210)
    seven, six = fit(days, y, sites, **loss), fit(days[:, :6], y, sites, **loss)
    assert seven.notes == ["Dropped as combinations of earlier columns (coefficient 0): 'x6'."]
    np.testing.assert_allclose(theta(seven), np.append(theta(six), 0), atol=1e-6)


@pytest.mark.parametrize("penalty", [None, "lasso"])
def test_a_constant_column_is_named(penalty, sites, rng):
    x = np.column_stack([np.full(90, 0.1), rng.normal(size=90)])
    result = fit(x, 2 * x[:, 1] + rng.normal(size=90), sites, penalty=penalty)
    assert result.notes == ["Constant in all rows (coefficient 0): 'x0'."]
    assert theta(result)[1] == 0
    assert theta(result)[2] > 1


def test_mostly_zero_responses(rng):
    x = rng.normal(size=(2000, 1))
    y = (rng.random(2000) < 0.25) * (4 + x[:, 0] + rng.normal(size=2000))
    result = fit(x, y, quantile=(0.5, 0.875))
    assert result.converged
    np.testing.assert_allclose(theta(result, 0), [0, 0], atol=0.01)
    np.testing.assert_allclose(theta(result, 1), [4, 1], atol=0.3)
    assert "exactly through many rows" in result.estimates[0].no_inference
    assert result.estimates[1].inference


def test_a_level_for_nearly_every_row(rng):
    levels = np.append(np.arange(59), 58)
    y = rng.normal(3000, 500, 60)
    result = fit(np.eye(59)[levels, 1:], y)
    assert result.converged
    np.testing.assert_allclose(theta(result)[1:-1], y[1:58] - y[0], atol=1e-4)


@pytest.mark.parametrize(
    "wrong", [{"quantile": 0}, {"quantile": 1}, {"quantile": 50}, {"alpha": -1}, {"threshold": 0}]
)
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(StudyError, match=f"^{next(iter(wrong))}: must be"):
        Study.parse(wrong)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"alpha": 10}, "set `penalty`"),
        ({"alpha": "cv", "penalty": None}, "set `penalty`"),
        ({"penalty": "lasso", "covariance": "model"}, "standard_errors = true"),
        ({"method": "average", "max_rounds": 3}, "takes no max_rounds"),
        ({"quantile": 0.5, "bandwidth": 1e308}, "too large"),
        ({"quantile": 0.5, "bandwidth": 1e30}, "a million times"),
        ({"penalty": "scad", "alpha": 1e308}, "too large"),
    ],
)
def test_settings_that_would_have_no_true_effect_are_refused(settings, cause, sites, rng):
    with pytest.raises(StudyError, match=cause):
        fit(rng.normal(size=(60, 2)), rng.normal(size=60), sites, **settings)


def test_more_columns_than_rows_ask_for_a_penalty(sites, rng):
    with pytest.raises(StudyError, match=r"300 rows cannot determine 501 .* set `penalty`"):
        fit(rng.normal(size=(300, 500)), rng.normal(size=300), sites)


def test_too_few_rows_for_standard_errors():
    result = fit([[1, 2], [2, 1], [3, 5], [4, 3]], [1, 3, 2, 5], standard_errors=True)
    [estimate] = result.estimates
    assert estimate.converged
    assert estimate.inference is None
    assert "4 rows are too few" in estimate.no_inference


@pytest.mark.parametrize("loss", [{}, {"quantile": 0.9}, {"bandwidth": 0, "quantile": 0.5}])
def test_one_round_is_not_convergence(loss, rng):
    x = rng.normal(size=(300, 3))
    result = fit(x, x @ [1, 2, 3] + rng.standard_t(2, 300), 3, max_rounds=1, **loss)
    assert not result.converged
    assert "max_rounds" in result.estimates[0].reason
    assert sum(round.phase == "fit" for round in result.rounds) == 1


def test_nan_names_site_and_column(rng):
    x = rng.normal(size=(30, 3))
    x[25, 2] = np.nan
    with pytest.raises(DataError, match=r"site s2: column 2 .* NaN"):
        fit(x, np.ones(30), 3)


def test_memory_grows_in_line_with_the_rows(rng):
    x = rng.normal(size=(500_000, 5))
    y = x.sum(axis=1) + rng.normal(size=len(x))
    tracemalloc.start()
    assert fit(x, y).converged
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes

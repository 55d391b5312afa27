"""It cannot matter to a robust fit how far out an outlier is."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedfit
from fedfit.experiments.simulations import low_rank, sparse
from fedfit_client.data.arrays import Arrays
from fedfit_common.errors import DataError
from tests.methods.helpers import fit, theta
from tests.privacy.helpers import Sites

ROBUST = [{}, {"threshold": 1.5}, {"quantile": 0.5}, {"quantile": 0.8}]
FAR = [1e14, 1e20, 9.97e36, 1.7e308]


def line(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, 3 + x @ [2, -1] + rng.normal(size=rows)


def spoilt(y, count, value, mixed=False):
    """The first rows, so that one site can hold nothing else."""
    return np.append(value * (-1.0 if mixed else 1) ** np.arange(count), y[count:])


def assert_same(result, expected, atol=1e-6):
    ours, theirs = result.estimates[0], expected.estimates[0]
    assert ours.converged
    np.testing.assert_allclose(theta(result), theta(expected), atol=atol)
    assert (ours.inference is None) == (theirs.inference is None)
    if theirs.inference:
        np.testing.assert_allclose(
            ours.inference.covariance, theirs.inference.covariance, atol=atol
        )


@pytest.mark.parametrize("model", ROBUST, ids=str)
@pytest.mark.parametrize("count", [1, 200])
def test_a_fill_value_gives_the_fit_that_a_million_gives(model, count):
    x, y = line(4000)
    expected = fit(x, spoilt(y, count, 1e6), **model)
    np.testing.assert_allclose(theta(expected)[1:], [2, -1], atol=0.08)
    assert expected.estimates[0].inference
    for value in FAR:
        assert_same(fit(x, spoilt(y, count, value), [100, 1500], **model), expected)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(60, 600),
    share=st.floats(0, 0.12),
    powers=st.tuples(st.floats(7, 300), st.floats(7, 300)),
    sign=st.sampled_from([-1, 1]),
    mixed=st.booleans(),
    model=st.sampled_from(ROBUST),
)
def test_moving_outliers_further_out_changes_nothing(seed, rows, share, powers, sign, mixed, model):
    x, y = line(rows, seed)
    count = 1 + int(share * rows)
    one, other = (fit(x, spoilt(y, count, sign * 10**p, mixed), 3, **model) for p in powers)
    assert_same(one, other, atol=1e-5)


@pytest.mark.parametrize(
    ("sample", "model"),
    [
        (sparse(1000, 100), {"quantile": 0.5, "penalty": "scad"}),
        (sparse(1000, 30), {"penalty": "lasso", "alpha": "cv"}),
        (low_rank(600, (6, 5)), {}),
        (low_rank(150, (8, 8)), {"quantile": 0.5}),
        (sparse(1200, 10), {"method": "average"}),
        (sparse(1200, 10), {"method": "dpqr", "quantile": 0.5}),
    ],
    ids=["scad", "cv lasso", "matrix", "matrix of few rows", "average", "dpqr"],
)
@pytest.mark.parametrize("share", [0, 0.05])
def test_penalised_and_published_fits(sample, model, share):
    count = 1 + int(share * len(sample.y))
    near, far = (fit(sample.x, spoilt(sample.y, count, v), 3, **model) for v in (1e6, 9.97e36))
    assert_same(far, near, atol=1e-4)


@pytest.mark.parametrize("model", [{}, {"quantile": 0.5}], ids=str)
@pytest.mark.parametrize("count", [1, 200])
def test_under_masks(model, count):
    x, y = line(4000)
    near, far = (
        Sites([Arrays(x[i::4], spoilt(y, count, value)[i::4]) for i in range(4)]).fit(**model)
        for value in (1e6, 1e300)
    )
    assert_same(far, near, atol=2e-3)
    np.testing.assert_allclose(theta(far)[1:], [2, -1], atol=0.08)


@pytest.mark.parametrize("model", [{}, {"quantile": 0.5}], ids=str)
@pytest.mark.parametrize("value", [0, 1e15, 1e20])
def test_beside_responses_that_are_far_from_zero(model, value):
    x, y = line(2000)
    result = fit(x, spoilt(1.7e12 + 100 * y, 20, value), 3, **model)
    assert result.converged
    np.testing.assert_allclose(theta(result)[1:], [200, -100], atol=10)


def test_a_table_may_hold_any_finite_response():
    x, y = line(500)
    near, far = (
        fedfit.fit("y ~ a + b", {"one": {"y": spoilt(y, 1, v), "a": x[:, 0], "b": x[:, 1]}})
        for v in (1e6, 1.7e308)
    )
    assert_same(far.result, near.result)


def test_gross_outliers_are_named_in_what_is_estimated():
    x, y = line(4000)
    said = [fit(x, spoilt(y, count, 1e20)).estimates[0].estimand for count in (0, 1, 200)]
    assert said[:2] == ["the conditional mean", "the conditional mean, gross outliers apart"]
    assert "rule out the mean" in said[2]


def test_least_squares_refuses_what_it_cannot_square():
    x, y = line(100)
    with pytest.raises(DataError, match="too large to square"):
        fit(x, spoilt(y, 1, 1e200), loss="squared")

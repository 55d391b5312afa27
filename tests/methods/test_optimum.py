"""The default method ends at the pooled optimum, as an independent solver finds it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfit.experiments.simulations import low_rank, sparse
from fedfit_server.methods.newton import curvature
from tests.methods.helpers import convex_optimum, fit, objective, theta

LOSSES = [
    {"loss": "squared"},
    {"loss": "huber", "threshold": 1.5},
    {"loss": "huber", "threshold": 0.05},
    {"loss": "quantile", "quantile": 0.5},
    {"loss": "quantile", "quantile": 0.85},
]


def awkward(seed, rows, shape):
    """Heavy tails everywhere, and columns on different scales, off centre and correlated."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(4, (rows, *shape)) * 10 ** rng.uniform(-1, 1, shape[-1]) + rng.normal()
    x += rng.normal(size=(rows,) + (1,) * len(shape))
    coef = rng.normal(size=x[0].size) * (rng.random(x[0].size) < 0.4)
    return x, 3 + x.reshape(rows, -1) @ coef + rng.standard_t(2, rows)


def assert_optimal(x, y, sites=3, **model):
    exact = {"bandwidth": 0} if model["loss"] == "quantile" else {}
    result = fit(x, y, sites, standardize=False, **model, **exact)
    best = convex_optimum(x, y, **model)
    assert result.converged
    assert objective(x, y, theta(result), **model) <= objective(x, y, best, **model) * (1 + 1e-6)
    return theta(result), best


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize(
    ("penalty", "alpha", "shape"),
    [(None, 0, (4,)), ("lasso", 0.05, (9,)), ("nuclear", 0.05, (4, 3))],
)
def test_agrees_with_cvxpy(loss, penalty, alpha, shape):
    ours, best = assert_optimal(*awkward(0, 91, shape), penalty=penalty, alpha=alpha, **loss)
    np.testing.assert_allclose(ours, best, atol=2e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(12, 120),
    loss=st.sampled_from(LOSSES[:3]),
    shape=st.sampled_from([(3,), (80,), (5, 4), (1, 6)]),
    alpha=st.floats(0.005, 2),
    sites=st.integers(1, 6),
)
def test_random_problems_agree_with_cvxpy(seed, rows, loss, shape, alpha, sites):
    penalty = "nuclear" if len(shape) == 2 else "lasso"
    assert_optimal(*awkward(seed, rows, shape), sites, penalty=penalty, alpha=alpha, **loss)


def test_sites_that_are_tiny_and_unlike_each_other():
    x, y = awkward(1, 150, (6, 5))
    x[:3] += 5
    x[3:20] *= 4
    y[20:45] *= 10
    assert_optimal(x, y, [3, 20, 45, 46], loss="huber", threshold=2, penalty="nuclear", alpha=0.1)


@pytest.mark.parametrize(
    ("penalty", "alpha", "shape"),
    [(None, 0, (12,)), ("lasso", 0.02, (70,)), ("nuclear", 0.1, (5, 4))],
)
def test_problems_too_wide_for_a_hessian(monkeypatch, penalty, alpha, shape):
    monkeypatch.setattr(curvature, "MAX_COLUMNS", 8)
    monkeypatch.setattr(curvature, "MAX_MATRIX_CELLS", 8)
    assert_optimal(*awkward(2, 200, shape), loss="huber", threshold=2, penalty=penalty, alpha=alpha)


def test_a_large_matrix_needs_no_hessian():
    sample = low_rank(1500, (100, 100), noise="t2.1", rank=1, seed=0)
    result = fit(sample.x, sample.y, 3, alpha=0.7, threshold=4, standardize=False)
    assert result.converged
    assert not any("hessian" in round.questions for round in result.rounds)
    # At the optimum the gradient's largest singular value is alpha.
    flat, (intercept, *coef) = sample.x.reshape(1500, -1), theta(result)
    gradient = np.clip(sample.y - intercept - flat @ coef, -4, 4) @ flat / 1500
    assert np.linalg.norm(gradient.reshape(100, 100), 2) == pytest.approx(0.7, rel=1e-3)


CASES = {
    "matrix, cross-validated": (lambda: low_rank(600, (6, 5), noise="t2.1", seed=1), {}),
    "matrix, few rows": (lambda: low_rank(120, (8, 8), noise="t2.1", seed=1), {}),
    "matrix quantile": (lambda: low_rank(600, (6, 5), seed=2), {"quantile": 0.75}),
    "scad": (lambda: sparse(900, 100, noise="cauchy"), {"quantile": 0.5, "penalty": "scad"}),
    "lasso, cross-validated": (lambda: sparse(900, 20), {"penalty": "lasso", "alpha": "cv"}),
    "unpenalised": (lambda: sparse(300, 6, noise="t3"), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_split_over_sites_changes_nothing(case):
    sample, model = CASES[case][0](), CASES[case][1]
    pooled = fit(sample.x, sample.y, **model)
    order = np.random.default_rng(0).permutation(len(sample.y))
    for sites in (3, 12):
        split = fit(sample.x[order], sample.y[order], sites, **model)
        assert split.converged
        np.testing.assert_allclose(theta(split), theta(pooled), atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_rescaling_changes_only_the_units(case):
    sample, model = CASES[case][0](), CASES[case][1]
    units = np.ones(sample.x.shape[1:])
    units[..., 1] = 1e6
    plain = theta(fit(sample.x, sample.y, **model))
    scaled = theta(fit(sample.x * units, sample.y * 1e6, **model))
    np.testing.assert_allclose(scaled * np.append(1, units) / 1e6, plain, atol=1e-4)


def test_quantiles_share_rounds_and_match_separate_fits():
    sample = sparse(800, 6, noise="t3", heteroscedastic=True)
    levels = (0.1, 0.5, 0.9)
    joint = fit(sample.x, sample.y, 4, quantile=levels)
    alone = [fit(sample.x, sample.y, 4, quantile=level) for level in levels]
    assert len(joint.rounds) == max(len(result.rounds) for result in alone)
    for index, result in enumerate(alone):
        np.testing.assert_allclose(theta(joint, index), theta(result), atol=1e-9)


def test_the_objective_falls_every_round():
    x, y = awkward(3, 200, (5, 4))
    model = {"loss": "huber", "threshold": 3, "penalty": "nuclear", "alpha": 0.02}
    result = fit(x, y, 4, standardize=False, **model)
    shown = [p.objective for round in result.rounds if round.phase == "fit" for p in round.progress]
    assert len(shown) > 3
    assert np.diff(shown).max() <= 1e-12
    assert shown[-1] == pytest.approx(objective(x, y, theta(result), **model), rel=1e-6)

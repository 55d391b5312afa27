import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfit_common.families import Huber, Quantile, Squared
from fedfit_common.penalties import Lasso, Nuclear
from fedfit_common.solvers.admm import admm, sparse_admm
from tests.published.oracle import oracle

LOSSES = [Huber(threshold=0.8), Squared(), Quantile(quantile=0.3, bandwidth=0)]
PENALTIES = {
    "nuclear": (admm, Nuclear(0.15, (4, 3))),
    "lasso": (sparse_admm, Lasso(0.08)),
    "none": (admm, Lasso(0)),
}


def problem(rows=60, columns=12, seed=0):
    rng = np.random.default_rng(seed)
    z = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns)) + 0.3])
    return z, 2 + z[:, 1] - z[:, 2] + rng.standard_t(3, rows), rng.normal(size=1 + columns)


def objective(z, y, loss, penalty, shift, theta):
    r = y - z @ theta
    return loss.rho(r, loss.psi(r)).mean() - shift @ theta + penalty.value(theta[1:])


@pytest.mark.parametrize("tilt", [0, 0.03], ids=["plain", "shifted"])
@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.kind)
def test_agrees_with_cvxpy(loss, name, tilt):
    solve, penalty = PENALTIES[name]
    z, y, direction = problem()
    shift = tilt * direction
    solution = solve(z, y, loss, penalty, shift, np.zeros(13), 1e-8)
    least, theta = oracle(z, y, loss, penalty, shift)
    assert solution.status == "solved"
    assert objective(z, y, loss, penalty, shift, solution.theta) == pytest.approx(least, rel=1e-6)
    np.testing.assert_allclose(solution.theta, theta, atol=1e-3)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(8, 40), st.sampled_from(LOSSES[:2]), st.floats(0.01, 0.4))
def test_is_unbounded_exactly_when_cvxpy_says_so(seed, rows, loss, tilt):
    z, y, direction = problem(rows, 20, seed)
    penalty, shift = Nuclear(0.3, (5, 4)), tilt * direction
    solution = admm(z, y, loss, penalty, shift, np.zeros(21), 1e-7)
    least, _ = oracle(z, y, loss, penalty, shift)
    assert solution.status == ("unbounded" if least == -np.inf else "solved")
    if solution.status == "solved":
        reached = objective(z, y, loss, penalty, shift, solution.theta)
        assert reached == pytest.approx(least, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.kind)
def test_a_steep_shift_on_few_rows_is_unbounded(loss):
    z, y, shift = problem(rows=8, columns=30)
    assert sparse_admm(z, y, loss, Lasso(0.1), shift, np.zeros(31), 1e-6).status == "unbounded"


def test_the_answer_is_exactly_low_rank():
    z, y, _ = problem(200)
    penalty = Nuclear(0.3, (4, 3))
    solution = admm(z, y, LOSSES[0], penalty, np.zeros(13), np.zeros(13), 1e-6)
    assert penalty.size(solution.theta[1:]) == 1


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
def test_units_do_not_matter(x_unit, y_unit):
    z, y, _ = problem()
    zero, units = np.zeros(13), np.append(1, np.full(12, x_unit))
    plain = admm(z, y, Huber(threshold=1), Lasso(0.1), zero, zero, 1e-8)
    loss, penalty = Huber(threshold=y_unit), Lasso(0.1 * x_unit * y_unit)
    scaled = admm(z * units, y * y_unit, loss, penalty, zero, zero, 1e-8)
    np.testing.assert_allclose(scaled.theta * units / y_unit, plain.theta, atol=1e-6)


def test_an_offset_in_the_response_costs_no_accuracy():
    z, y, _ = problem()
    zero, offset = np.zeros(13), np.append(1e9, np.zeros(12))
    plain = admm(z, y, LOSSES[0], Lasso(0.1), zero, zero, 1e-7)
    moved = admm(z, y + 1e9, LOSSES[0], Lasso(0.1), zero, offset, 1e-7)
    np.testing.assert_allclose(moved.theta - offset, plain.theta, atol=1e-5)

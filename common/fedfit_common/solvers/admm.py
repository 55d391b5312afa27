"""The ADMM of Wang et al. (Algorithm 1, and the inner loop of Algorithm 2), for any loss.

    minimise  mean loss(r) − shift·theta + penalty(b[1:])   with  r = y − z·theta,  b = theta

z is (n, 1 + d), and its first column is the intercept's. The paper leaves its step ρ open.
Here each of the two constraints has its own, set so that primal and dual residuals balance.
"""

from typing import Literal, NamedTuple

import numpy as np

from fedfit_common.families import Loss
from fedfit_common.penalties import Lasso, Penalty
from fedfit_common.schema import Array

MAX_ITERATIONS = 20_000
_CHECK_EVERY = 10
# An objective that still falls this many response scales away has no minimum of any use.
_FAR = 1e6


class Solution(NamedTuple):
    theta: Array
    """The paper's B, which is exactly sparse or low-rank."""
    scores: Array
    """The loss's derivative in each residual; at a kink, the one that proves optimality."""
    status: Literal["solved", "unfinished", "unbounded"]


def admm(
    z: Array, y: Array, loss: Loss, penalty: Penalty, shift: Array, start: Array, tol: float
) -> Solution:
    """`tol` bounds the primal and dual residuals, relative to typical residuals and scores."""
    n = len(y)
    # Counting from the first intercept keeps a large offset in y out of the tolerances.
    origin = np.append(start[0], np.zeros(len(start) - 1))
    y = y - z[:, 0] * origin[0]
    # Give the intercept's column the size of the others, so that one step suits them all.
    width = _rms(z[:, 1:]) or 1.0
    stretch = np.append(width, np.ones(len(start) - 1))
    z, shift, theta = z * stretch, shift * stretch, (start - origin) / stretch
    left, values, right = np.linalg.svd(z, full_matrices=False)
    reach = max(_typical(y), _typical(y - z @ theta)) or 1.0

    def objective(at: Array) -> float:
        r = y - z @ at
        return float(loss.rho(r, loss.psi(r)).mean() - shift @ at) + penalty.value(at[1:])

    def sizes(r: Array) -> tuple[float, float]:
        scale = max(_typical(r), 1e-4 * reach)
        return scale, _rms(loss.psi(np.array([-scale, scale])))

    fitted = z @ theta
    u = -loss.psi(y - fitted) / n
    v = u @ z - shift
    scale, pull = sizes(y - fitted)
    rho = pull / scale * np.array([1 / n, width**2])
    lowest, highest = rho * 1e-8, rho * 1e8
    checked, next_balance = theta, _CHECK_EVERY
    for iteration in range(1, MAX_ITERATIONS + 1):
        r = loss.prox(y - fitted - u / rho[0], 1 / (n * rho[0]))
        b = theta - v / rho[1]
        b[1:] = penalty.prox(b[1:], 1 / rho[1])
        # A ridge regression of y − r − u/ρ on z, drawn towards `prior`.
        prior = b + (v + shift) / rho[1]
        along = right @ prior
        gain = values / (values**2 + rho[1] / rho[0])
        move = gain * ((y - r - u / rho[0]) @ left - values * along)
        before, fitted_before = theta, fitted
        theta, fitted = prior + move @ right, left @ (values * (along + move))
        misfit = r - y + fitted
        u += rho[0] * misfit
        v += rho[1] * (b - theta)
        if iteration % _CHECK_EVERY:
            continue

        scale, pull = sizes(r)
        primal = np.array([_rms(misfit), width * np.linalg.norm(b - theta)]) / scale
        dual = rho * [n * _rms(fitted - fitted_before), np.linalg.norm(theta - before) / width]
        dual /= pull
        if max(*primal, *dual) <= tol:
            return Solution(origin + b * stretch, -n * u, "solved")
        drift, checked = b - checked, b
        if shift.any() and drift.any():
            far = b + drift * (_FAR * reach / width / np.linalg.norm(drift))
            if objective(far) < objective(b) - tol * pull * reach:
                return Solution(start, -n * u, "unbounded")
        if iteration >= next_balance:  # ever more rarely, since ADMM converges for a fixed ρ
            factor = np.sqrt(np.maximum(primal, tol / 10) / np.maximum(dual, tol / 10))
            rho = np.clip(rho * factor.clip(0.1, 10), lowest, highest)
            next_balance = int(1.3 * iteration)
    return Solution(origin + b * stretch, -n * u, "unfinished")


def sparse_admm(
    z: Array, y: Array, loss: Loss, penalty: Lasso, shift: Array, start: Array, tol: float
) -> Solution:
    """The same answer, on a set of columns that grows until no other would lower the objective."""
    theta, used = start.copy(), start != 0
    used[0] = True
    solution, scores = None, loss.psi(y - z @ start)
    while True:
        excess = np.where(used, 0, np.abs(scores @ z / len(y) + shift) - penalty.alpha)
        entering = np.argsort(-excess)[: min(np.count_nonzero(excess > 0), 10 + used.sum())]
        if solution is not None and (solution.status == "unbounded" or not len(entering)):
            return solution._replace(theta=theta)
        used[entering] = True
        solution = admm(z[:, used], y, loss, penalty, shift[used], theta[used], tol)
        theta[used], scores = solution.theta, solution.scores


def _rms(values: Array) -> float:
    return float(np.linalg.norm(values) / max(values.size, 1) ** 0.5)


def _typical(values: Array) -> float:
    """A size that heavy tails do not dominate."""
    return float(np.sqrt(np.abs(values)).mean() ** 2)

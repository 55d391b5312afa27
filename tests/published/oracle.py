import numpy as np

from fedfit_common.families import Huber, Quantile
from fedfit_common.penalties import Nuclear
from tests.support import cvxpy


def oracle(z, y, loss, penalty, shift=None):
    """The least objective, and where cvxpy finds it."""
    cp = cvxpy()
    theta = cp.Variable(z.shape[1])
    shift = np.zeros(z.shape[1]) if shift is None else shift
    r = y - z @ theta
    if isinstance(loss, Huber):
        terms = cp.huber(r, loss.threshold) / 2
    elif isinstance(loss, Quantile):
        terms = cp.maximum(loss.quantile * r, (loss.quantile - 1) * r)
    else:
        terms = cp.square(r) / 2
    if isinstance(penalty, Nuclear):
        norm = cp.normNuc(cp.reshape(theta[1:], penalty.shape, order="C"))
    else:
        norm = cp.norm1(theta[1:])
    task = cp.Problem(cp.Minimize(cp.mean(terms) - shift @ theta + penalty.alpha * norm))
    return task.solve(solver=cp.CLARABEL), theta.value

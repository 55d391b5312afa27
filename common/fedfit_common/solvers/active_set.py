"""The weighted lasso on a quadratic, solved exactly by guessing signs (Lee et al., NIPS 2006)."""

import numpy as np

from fedfit_common.schema import Array

# Relative to the diagonal. It lets a singular system point along its flat direction.
_RIDGE = 1e-13


class Unbounded(ArithmeticError):
    """The objective falls without end along a direction that has no curvature."""


def weighted_lasso(hessian: Array, linear: Array, slopes: Array, start: Array) -> Array:
    """Minimise x'Hx/2 − linear·x + Σ slopes·|x|, for H positive semi-definite, from `start`."""
    diagonal = hessian.diagonal()
    ridge = _RIDGE * np.where(diagonal > 0, diagonal, diagonal.max() or 1)
    hessian, linear = hessian + np.diag(ridge), linear + ridge * start
    x, free = start.copy(), slopes == 0
    signs = np.sign(x)
    for _ in range(100 + 20 * len(x)):
        active = (free | (signs != 0)).nonzero()[0]
        goal = np.zeros(len(x))
        system = hessian.take(active, 0).take(active, 1)
        goal[active] = np.linalg.solve(system, (linear - slopes * signs)[active])
        flipped = ((goal * signs < 0) & ~free).nonzero()[0]
        if len(flipped):
            reach = x[flipped] / (x[flipped] - goal[flipped])
            pull = (linear - slopes * signs)[active] - system @ x[active]
            for share in _shares(reach):
                step, stopped = share * (goal - x), flipped[reach <= share]
                step[stopped] = -x[stopped]
                if 2 * pull @ step[active] > step[active] @ system @ step[active]:
                    break
            x += step
            signs[stopped] = 0
            continue
        x = goal
        pull = linear - hessian @ x
        excess = np.abs(pull) - slopes * (1 + 1e-10)
        excess[active] = 0
        entering = np.argsort(-excess)[: min(np.count_nonzero(excess > 0), 5 + len(active))]
        if not len(entering):
            break
        signs[entering] = np.sign(pull[entering])
    step = x - start
    if ridge @ step**2 > 0.5 * (step @ hessian @ step) and step @ step > 1e6 * (start @ start):
        raise Unbounded
    return x


def _shares(reach: Array) -> list[float]:
    """How far to walk towards the goal, holding at zero each coefficient that reaches it. Long
    walks drop many at once but may not descend. The last, to the first zero, cannot ascend."""
    first = float(reach.min())
    return [share for share in (1, 0.3, 0.1, 0.01) if share > first and len(reach) > 1] + [first]

"""A quadratic plus any convex penalty, by Douglas-Rachford splitting with Anderson mixing."""

from collections.abc import Callable

import numpy as np

from fedfit_common.schema import Array

_MEMORY = 10
_MAX_ITERATIONS = 2000


def douglas_rachford(
    prox: Callable[[Array], Array],
    resolvent: Callable[[Array], Array],
    start: Array,
    done: Callable[[Array, Array], bool],
) -> tuple[Array, bool]:
    """Find v at which x = prox(v) equals resolvent(2x − v); then x is the minimiser.

    Both arguments are proximal maps with the same step. `done(x, mismatch)` is the stopping
    test. Returns x, and whether the test was met.
    """
    moves = np.zeros((_MEMORY, len(start)))
    changes = np.zeros_like(moves)
    v, stored = start, 0
    last: tuple[Array, Array, float] | None = None
    for _ in range(_MAX_ITERATIONS):
        x = prox(v)
        mismatch = resolvent(2 * x - v) - x
        if done(x, mismatch):
            return x, True
        plain, size = v + mismatch, float(mismatch @ mismatch)
        if last is not None and stored and size > 2 * last[2]:
            v, stored, last = last[0], 0, None  # mixing did harm; a plain step never does
            continue
        v = plain
        if last is not None:
            moves[stored % _MEMORY], changes[stored % _MEMORY] = plain - last[0], mismatch - last[1]
            stored += 1
            known = changes[:stored]
            products = known @ known.T
            products.flat[:: len(known) + 1] += 1e-10 * (products.trace() + size)
            v = plain - np.linalg.solve(products, known @ mismatch) @ moves[:stored]
        last = plain, mismatch, size
    return x, False

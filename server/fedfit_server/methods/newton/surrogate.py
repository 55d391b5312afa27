"""The quadratic model of the pooled loss, and its minimiser under a penalty."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedfit_common.penalties import Concave, Lasso, Penalty
from fedfit_common.schema import Array, Indices
from fedfit_common.solvers.active_set import weighted_lasso
from fedfit_common.solvers.splitting import douglas_rachford
from fedfit_server.methods.newton.spectrum import Spectrum

type Secant = tuple[Array, Array]
"""A step in theta, and the change in the gradient over it."""

_MAX_EXPLORED = 50
"""The most columns in use with which looking for a better local minimum is cheap."""


@dataclass(frozen=True)
class Goal:
    """Minimise gradient·step + step'H·step/2 + penalty(theta + step), to within `precision`."""

    theta: Array
    gradient: Array
    penalty: Penalty
    precision: float
    explore: bool = True
    """Whether to look beyond the nearest local minimum of a concave penalty."""


class Surrogate(ABC):
    """H, and a metric in which a step's length is about how far it moves the fitted values."""

    solved = True
    """Whether the latest minimisation met its precision."""

    @abstractmethod
    def times(self, step: Array) -> Array: ...

    def quadratic(self, step: Array) -> float:
        return float(step @ self.times(step))

    @abstractmethod
    def length(self, step: Array) -> float: ...

    @abstractmethod
    def _convex(self, goal: Goal, slopes: Array | None, start: Array, damping: float) -> Array:
        """The minimiser under these lasso slopes, or under the goal's own penalty if none."""

    def gain(self, goal: Goal, target: Array) -> float:
        """How far the model expects the objective to fall."""
        step = target - goal.theta
        penalty = goal.penalty.value(target[1:]) - goal.penalty.value(goal.theta[1:])
        return -float(goal.gradient @ step) - self.quadratic(step) / 2 - penalty

    def minimise(self, goal: Goal, damping: float = 0) -> Array:
        """With `damping` times the metric added to H."""
        penalty, theta = goal.penalty, goal.theta
        if not isinstance(penalty, Lasso):
            return self._convex(goal, None, theta, damping)
        slopes = np.append(0, np.full(len(theta) - 1, penalty.alpha))
        if not isinstance(penalty, Concave):
            return self._convex(goal, slopes, theta, damping)
        local = self._reweigh(goal, penalty, theta, damping)
        if not goal.explore or penalty.size(local[1:]) > _MAX_EXPLORED:
            return local
        # A light lasso finds the columns that correlated neighbours hide.
        light = self._convex(goal, slopes / 10, theta, damping)
        other = self._prune(penalty, self._reweigh(goal, penalty, light, damping), local == 0)
        if not other[local == 0].any():
            return local
        other = self._reweigh(goal, penalty, other, damping)
        return other if self.gain(goal, other) > self.gain(goal, local) + goal.precision else local

    def _prune(self, penalty: Concave, target: Array, new: np.ndarray) -> Array:
        """Without the new columns that lower the loss by less than they add to the penalty."""
        return target

    def _reweigh(self, goal: Goal, penalty: Concave, target: Array, damping: float) -> Array:
        slopes, gain = penalty.slopes(target[1:]), self.gain(goal, target)
        for _ in range(100):
            target = self._convex(goal, np.append(0, slopes), target, damping)
            slopes, before = penalty.slopes(target[1:]), slopes
            gain, earlier = self.gain(goal, target), gain
            if np.array_equal(slopes, before) or gain - earlier <= 1e-4 * abs(gain):
                break
        return target


def _corrections(times: Callable[[Array], Array], secants: Sequence[Secant], n: int) -> Array:
    """BFGS updates as rows u: H = base + Σ ±uu', with signs alternating from +."""
    rows = np.zeros((0, n))
    for step, change in secants:
        predicted = times(step) + (_signs(rows) * (rows @ step)) @ rows
        seen, expected = float(step @ change), float(step @ predicted)
        if expected <= 0:
            continue
        if seen < 0.1 * expected:  # Powell's damping keeps H positive definite
            share = 0.9 * expected / (expected - seen)
            change, seen = share * change + (1 - share) * predicted, 0.1 * expected
        rows = np.vstack([rows, change / math.sqrt(seen), predicted / math.sqrt(expected)])
    return rows


def _signs(rows: Array) -> Array:
    return np.where(np.arange(len(rows)) % 2, -1.0, 1.0)


class Explicit(Surrogate):
    """H as an array on some `entries` of theta. The others are held at zero."""

    def __init__(
        self, entries: Indices, base: Array, metric: Array, secants: Sequence[Secant]
    ) -> None:
        inside = [(step[entries], change[entries]) for step, change in secants]
        rows = _corrections(base.dot, inside, len(entries))
        self.entries = entries
        self.hessian = base + (rows.T * _signs(rows)) @ rows
        self.metric = metric

    def times(self, step: Array) -> Array:
        product = np.zeros(len(step))
        product[self.entries] = self.hessian @ step[self.entries]
        return product

    def length(self, step: Array) -> float:
        return math.sqrt(max(float(step[self.entries] @ self.metric @ step[self.entries]), 0))

    def _prune(self, penalty: Concave, target: Array, new: np.ndarray) -> Array:
        used = target[self.entries].nonzero()[0]
        entries, target = self.entries[used], target.copy()
        inverse = np.linalg.pinv(self.hessian[np.ix_(used, used)], hermitian=True)
        while (open_ := new[entries] & (entries > 0) & (target[entries] != 0)).any():
            coef, variance = target[entries], np.maximum(inverse.diagonal(), 1e-100)
            saving = np.where(open_, penalty.terms(coef) - coef**2 / (2 * variance), 0)
            if saving[worst := saving.argmax()] <= 0:
                break
            response = inverse[worst] / variance[worst]
            target[entries] -= response * coef[worst]
            inverse -= np.outer(inverse[worst], response)
            target[entries[worst]] = inverse[worst] = inverse[:, worst] = 0
        return target

    def _convex(self, goal: Goal, slopes: Array | None, start: Array, damping: float) -> Array:
        assert slopes is not None
        entries, target = self.entries, np.zeros(len(start))
        hessian = self.hessian + damping * self.metric
        if not len(entries):
            return target
        theta, gradient = goal.theta[entries], goal.gradient[entries]
        # Unpenalised entries are solved for as steps, which keeps their last digits.
        origin = theta * (slopes[entries] == 0)
        linear = hessian @ (theta - origin) - gradient
        moved = weighted_lasso(hessian, linear, slopes[entries], start[entries] - origin)
        target[entries] = origin + moved
        return target


class Implicit(Surrogate):
    """H as secant corrections to `base`, which like `metric` is diagonal once rotated."""

    def __init__(
        self,
        spectrum: Spectrum,
        base: Array,
        metric: Array,
        free: np.ndarray,
        secants: Sequence[Secant],
    ) -> None:
        self.spectrum = spectrum
        self.free = free
        self.base = base
        self.metric = np.maximum(metric, 1e-12 * metric.max())
        rotated = [(spectrum.rotate(step), spectrum.rotate(change)) for step, change in secants]
        self.rows = _corrections(self.base.__mul__, rotated, len(free))
        self.signs = _signs(self.rows)

    def times(self, step: Array) -> Array:
        step = self.spectrum.rotate(step)
        correction = (self.signs * (self.rows @ step)) @ self.rows
        return self.spectrum.restore(self.base * step + correction)

    def length(self, step: Array) -> float:
        return math.sqrt(self.metric @ self.spectrum.rotate(step) ** 2)

    def _inverse(self, diagonal: Array) -> Callable[[Array], Array]:
        """Of the corrections plus this diagonal, by Woodbury's identity."""
        scaled = self.rows / diagonal
        core = np.linalg.solve(np.diag(self.signs) + scaled @ self.rows.T, scaled)

        def solve(vector: Array) -> Array:
            vector = self.spectrum.rotate(vector)
            return self.spectrum.restore(vector / diagonal - (scaled @ vector) @ core)

        return solve

    def _convex(self, goal: Goal, slopes: Array | None, start: Array, damping: float) -> Array:
        theta, gradient, base = goal.theta, goal.gradient, self.base + damping * self.metric
        if not goal.penalty.alpha:
            return np.asarray(theta - self._inverse(base)(gradient) * self.free)
        # Splitting is quickest near the middle of H's spectrum, or the penalty's own curvature.
        rho = 3 * math.exp(np.log(np.maximum(base, 1e-3 * base.mean())).mean())
        if theta[1:].any():
            rho = min(rho, 10 * goal.penalty.value(theta[1:]) / float(theta[1:] @ theta[1:]))
        amplification = (base + rho) ** 2 / np.maximum(base, 1e-2 * rho)
        inverse, offset = self._inverse(base + rho), theta + gradient / rho

        def prox(v: Array) -> Array:
            if slopes is not None:
                return np.asarray((v - v.clip(-slopes / rho, slopes / rho)) * self.free)
            return np.append(v[0] * self.free[0], goal.penalty.prox(v[1:], 1 / rho))

        def done(x: Array, mismatch: Array) -> bool:
            """(H + rho)·mismatch is a subgradient at x, which bounds what is left to gain.
            A long step needs less care, since another round will follow it."""
            left = amplification @ self.spectrum.rotate(mismatch) ** 2
            moved = base @ self.spectrum.rotate(x - theta) ** 2
            return float(left) <= max(goal.precision / 10, 1e-3 * float(moved))

        target, self.solved = douglas_rachford(
            prox, lambda v: theta + rho * inverse(v - offset), start - gradient / rho, done
        )
        return target

"""Where the surrogate's curvature comes from. Each source is a sum over all sites' rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedfit_common.penalties import Concave
from fedfit_common.protocol.envelope import Question
from fedfit_common.protocol.fitting import Covariances, Fold, Hessian, Point
from fedfit_common.schema import Array, Indices
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods.newton.spectrum import Full, Kronecker, Spectrum
from fedfit_server.methods.newton.surrogate import Explicit, Goal, Implicit, Secant, Surrogate
from fedfit_server.methods.problem import Problem

MAX_COLUMNS = 2000
"""The widest Hessian to ask for."""
MAX_MATRIX_CELLS = 1024
"""Beyond it a matrix's eigendecomposition costs more than the rounds that it saves."""
ALL_AT_ONCE = 64
_CANDIDATES = 20


@dataclass(frozen=True)
class Curvature(ABC):
    """The Gram matrix or a stand-in, times the mean curvature weight; or a weighted Hessian."""

    problem: Problem
    weight: float | None = None
    """The mean of its row weights, the loss's curvature at a recent point; None without them."""

    @property
    def sharp(self) -> bool:
        return self.weight is not None

    @abstractmethod
    def refresh(
        self, goal: Goal | None, target: Array, at: Point | None, fold: Fold | None
    ) -> Dialogue[Curvature]:
        """Ask for what the step after `target` will need, in at most one round, and for the
        weighted Hessian `at` a point if one is given. Returns self if nothing was asked."""

    @abstractmethod
    def surrogate(self, weight: float, secants: Sequence[Secant]) -> Surrogate: ...

    def covers(self, goal: Goal) -> bool:
        """Whether every coefficient that would lower the objective is able to move."""
        return True

    @abstractmethod
    def forgotten(self) -> Curvature:
        """The same source, to be fetched anew."""

    def plain(self) -> Curvature:
        """Without row weights, which hold for one loss and point only."""
        return replace(self, weight=None)


def hessians(
    problem: Problem, points: Sequence[Point | None], columns: Indices | None, fold: Fold | None
) -> Dialogue[list[Array]]:
    """Sums over the fold, or all rows, divided by all rows."""
    questions: list[Question] = [
        Hessian(center=problem.center, at=at, columns=columns, fold=fold, every=problem.every)
        for at in points
    ]
    answers = yield questions
    return [problem.hessian(sums["hessian"], problem.rows, columns) for sums in answers]


def choose(problem: Problem) -> Curvature:
    """The first source that the problem's size and the sites' limits allow."""
    width = len(problem.unit)
    if problem.penalty == "nuclear":
        return Spectral(problem, full=width <= min(MAX_MATRIX_CELLS, problem.hessian_limit))
    if problem.penalty is None and width > min(MAX_COLUMNS, problem.hessian_limit):
        return Spectral(problem)
    return WorkingSet(problem)


@dataclass(frozen=True)
class WorkingSet(Curvature):
    """Hessians on the columns in use and those closest to entering; on all, without a penalty."""

    columns: Indices | None = None
    gram: Array | None = None
    hessian: Array | None = None

    def covers(self, goal: Goal) -> bool:
        return not goal.penalty.alpha or self._strongest_outside(goal) <= goal.penalty.alpha

    def _strongest_outside(self, goal: Goal) -> float:
        pull = np.abs(goal.gradient[1:])
        pull[self.columns] = 0
        return float(pull.max(initial=0))

    def _stale(self, goal: Goal) -> bool:
        """Under a concave penalty, columns that cannot enter alone may be worth entering
        together, so the set also follows the strongest of those."""
        if not self.covers(goal):
            return True
        outside = self._strongest_outside(goal)
        stronger = np.count_nonzero(np.abs(goal.gradient[1:]) > outside)
        promising = outside > goal.penalty.alpha / 2 and stronger < _CANDIDATES / 2
        return bool(isinstance(goal.penalty, Concave) and promising)

    def refresh(
        self, goal: Goal | None, target: Array, at: Point | None, fold: Fold | None
    ) -> Dialogue[Curvature]:
        problem, gram, columns = self.problem, self.gram, self.columns
        limit = int(min(MAX_COLUMNS, problem.hessian_limit))
        if columns is None:
            columns, gram = problem.free[1:].nonzero()[0], None
            if problem.penalty and len(columns) > min(ALL_AT_ONCE, limit):
                return replace(self, columns=columns[:0], gram=np.ones((1, 1)))
        elif goal is not None and self._stale(goal):
            used = (goal.theta[1:] != 0) | (target[1:] != 0)
            if len(columns) < min(ALL_AT_ONCE, limit // 2):  # cheap to keep
                used[columns] = True
            count = int(used.sum())
            if count >= limit:
                return (yield from Spectral(problem).refresh(goal, target, at, fold))
            count += max(len(target.nonzero()[0]), _CANDIDATES)
            rank = np.where(used, np.inf, np.abs(goal.gradient[1:]))
            count = min(count, limit, len(rank.nonzero()[0]))
            columns, gram = np.sort(np.argpartition(-rank, count - 1)[:count]), None
        points: list[Point | None] = [None] if gram is None else []
        points += [] if at is None else [at]
        if not points:
            return self
        matrices = yield from hessians(problem, points, columns, fold)
        fresh = replace(
            self,
            weight=None if at is None else matrices[-1][0, 0],
            columns=columns,
            gram=matrices[0] if gram is None else gram,
            hessian=matrices[-1],
        )
        return fresh.independent() if gram is None and not problem.penalty else fresh

    def forgotten(self) -> Curvature:
        return WorkingSet(self.problem, columns=self.columns)

    def independent(self) -> WorkingSet:
        """Without the columns that are combinations of earlier ones, or of a model's strata."""
        assert self.columns is not None and self.gram is not None and self.hessian is not None
        gram, first = self.gram, int(not self.problem.free[0])
        factor, keep = np.zeros_like(gram), np.ones(len(gram), dtype=bool)
        for j in range(first, len(gram)):  # Cholesky's method, passing over zero pivots
            rest = self.hessian[j:, j] - factor[j:, :j] @ factor[j, :j]
            keep[j] = rest[0] > 1e-11 * gram[j, j] * self.hessian[0, 0]
            if keep[j]:
                factor[j:, j] = rest / np.sqrt(rest[0])
        both = np.ix_(keep, keep)
        columns = self.columns[keep[1:]]
        return replace(self, columns=columns, gram=gram[both], hessian=self.hessian[both])

    def surrogate(self, weight: float, secants: Sequence[Secant]) -> Surrogate:
        assert self.columns is not None and self.gram is not None
        base = self.hessian if self.sharp and self.hessian is not None else weight * self.gram
        free = slice(int(not self.problem.free[0]), None)
        entries = np.append(0, self.columns + 1)[free]
        return Explicit(entries, base[free, free], self.gram[free, free], secants)


@dataclass(frozen=True)
class Spectral(Curvature):
    """Fetched once: the `full` Gram matrix, else the row and column covariances of matrices, else
    the columns' variances. Secant updates make up the difference."""

    full: bool = False
    gram: Spectrum | None = None
    hessian: Full | None = None

    def refresh(
        self, goal: Goal | None, target: Array, at: Point | None, fold: Fold | None
    ) -> Dialogue[Curvature]:
        if self.gram is None:
            return replace(self, gram=(yield from self._gram(fold)))
        if at is None or not self.full:
            return self
        [hessian] = yield from hessians(self.problem, [at], None, fold)
        return replace(self, weight=hessian[0, 0], hessian=self._full(hessian))

    def forgotten(self) -> Curvature:
        return Spectral(self.problem, full=self.full)

    def _gram(self, fold: Fold | None) -> Dialogue[Spectrum]:
        problem = self.problem
        if self.full:
            [gram] = yield from hessians(problem, [None], None, fold)
            return self._full(gram)
        if not problem.structure.separable:
            return Spectrum(np.append(1, problem.variance))
        [sums] = yield [Covariances(center=problem.center, unit=problem.unit)]
        return Kronecker.of(sums["rows"] / problem.rows, sums["columns"] / problem.rows)

    def _full(self, matrix: Array) -> Full:
        free = self.problem.free
        return Full.of(matrix * np.outer(free, free))

    def surrogate(self, weight: float, secants: Sequence[Secant]) -> Surrogate:
        gram, hessian, free = self.gram, self.hessian, self.problem.free
        assert gram is not None
        if not self.sharp or hessian is None:
            return Implicit(gram, weight * gram.values, gram.values, free, secants)
        metric = gram.rotate(hessian.vectors.T) ** 2 @ gram.values
        return Implicit(hessian, hessian.values, metric, free, secants)

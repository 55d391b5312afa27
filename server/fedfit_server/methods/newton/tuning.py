"""Five-fold cross-validation of alpha. Every fold has rows from every site."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedfit_common.losses import Squared
from fedfit_common.messages.fitting import FOLDS, Fold, Gradient
from fedfit_common.penalties import Lasso
from fedfit_common.schema import Array
from fedfit_server.federation import Dialogue, both, together
from fedfit_server.methods.newton import curvature
from fedfit_server.methods.newton.course import Course
from fedfit_server.methods.newton.surrogate import Goal
from fedfit_server.problem import Problem
from fedfit_server.results.result import Tuning

_TRAINING = (FOLDS - 1) / FOLDS
_ROWS_PER_COLUMN = 10

Scorer = Callable[[float], Dialogue[Array]]
"""For an alpha, each fold's held-out loss, up to a constant, as a share of the mean loss."""


def cross_validate(course: Course) -> Dialogue[None]:
    """Walk alpha down from above the plug-in value until the held-out loss has turned up."""
    problem = course.problem
    if not course.alpha:  # the fit is exact, so there is no noise to tune against
        return
    width = len(problem.unit)
    whole = min(curvature.MAX_MATRIX_CELLS, problem.hessian_limit, problem.rows / _ROWS_PER_COLUMN)
    if width <= whole:
        score, ratio = (yield from _on_surrogate(course)), 1.5
    else:
        score, ratio = (yield from _by_refitting(course)), 2.0
    alphas: list[float] = []
    losses: list[Array] = []
    tie = 1e-7 * course.descent.size(Lasso(0))  # ties go to the simpler model
    alpha, best, worse = 2 * course.alpha, 0, 0
    while worse < 2 and alpha >= 1e-4 * course.alpha:
        alphas.append(alpha)
        losses.append((yield from score(alpha)))
        rise = losses[-1].sum() - losses[best].sum()
        best = len(losses) - 1 if rise < -tie else best
        worse = worse + 1 if rise > tie else 0
        alpha /= ratio
    excess = FOLDS * (np.array(losses) - losses[best])
    errors = excess.std(axis=1, ddof=1) / FOLDS**0.5
    course.tuning = Tuning(alphas=np.array(alphas), losses=excess.mean(axis=1), errors=errors)
    course.alpha = alphas[best]


def _folds(problem: Problem, *, inside: bool) -> list[Fold]:
    seed = problem.study.seed
    direction = (
        np.random.default_rng(seed).normal(size=len(problem.unit)) / len(problem.unit) ** 0.5
    )
    sd = np.sqrt(np.where(problem.variance > 0, problem.variance, np.inf))
    key = problem.point(np.append(problem.location, direction * problem.spread / sd), Squared())
    return [
        Fold(index=index, inside=inside, key=key, unit=problem.spread, seed=seed)
        for index in range(FOLDS)
    ]


def _on_surrogate(course: Course) -> Dialogue[Scorer]:
    """With many rows for each coefficient, the folds' gradients at one point tell enough: the
    quadratic model both fits and scores every candidate, and no further round is needed."""
    problem, descent = course.problem, course.descent
    yield from descent.converge(course.penalty(), 1e-3, descent.rounds + 10)
    theta, at = descent.theta, problem.point(descent.theta, descent.loss)

    def gradients() -> Dialogue[list[Array]]:
        folds = _folds(problem, inside=True)
        answers = yield [Gradient(center=problem.center, at=at, fold=fold) for fold in folds]
        return [problem.gradient(sums["gradient"], problem.rows) for sums in answers]

    source = descent.curvature.plain()
    if isinstance(source, curvature.WorkingSet) and len(problem.unit) > curvature.ALL_AT_ONCE:
        source = replace(source, columns=problem.free[1:].nonzero()[0], gram=None)
    held, source = yield from both(gradients(), source.refresh(None, theta, None, None))
    model = source.surrogate(descent.weight, [])
    precision = 1e-5 * descent.score2 / descent.weight
    fits = [theta] * FOLDS

    def score(alpha: float) -> Dialogue[Array]:
        yield from ()
        losses = np.empty(FOLDS)
        for k, gradient in enumerate(held):
            # Restate the training model about the last fit, which is then a warm start.
            training = (descent.gradient - gradient) / _TRAINING + model.times(fits[k] - theta)
            fits[k] = model.minimise(Goal(fits[k], training, course.penalty(alpha), precision))
            losses[k] = -model.gain(Goal(theta, FOLDS * gradient, Lasso(0), 0), fits[k]) / FOLDS
        return losses

    return score


def _by_refitting(course: Course) -> Dialogue[Scorer]:
    """With few rows, the point of expansion has seen the held-out ones, so fit each fold anew."""
    problem, loss = course.problem, course.descent.loss
    start = problem.point(course.descent.theta, loss)
    descents = [course.descent.fork() for _ in range(FOLDS)]
    for descent, fold in zip(descents, _folds(problem, inside=False), strict=True):
        descent.restrict(fold)
    yield from together([descent.visit(descent.theta, loss) for descent in descents])

    def score(alpha: float) -> Dialogue[Array]:
        penalty = replace(course.penalty(alpha), alpha=alpha * _TRAINING)
        proposals = yield from together(
            [descent.converge(penalty, 1e-3, descent.rounds + 20) for descent in descents]
        )
        answers = yield [
            Gradient(
                center=problem.center, at=problem.point(p.target, loss), baseline=start, fold=fold
            )
            for p, fold in zip(proposals, _folds(problem, inside=True), strict=True)
        ]
        return np.array([float(sums["change"]) / problem.rows for sums in answers])

    return score

"""Five-fold cross-validation of alpha. Every fold has rows from every site."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedfit_common.families import Squared
from fedfit_common.penalties import Lasso
from fedfit_common.protocol.fitting import FOLDS, Fold, Gradient
from fedfit_common.schema import Array
from fedfit_server.federation.federation import Dialogue, both, together
from fedfit_server.methods.newton import curvature
from fedfit_server.methods.newton.course import Course
from fedfit_server.methods.newton.surrogate import Goal
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Tuning

_TRAINING = (FOLDS - 1) / FOLDS
_ROWS_PER_COLUMN = 10
_MAX_EXPANSIONS = 3
_GUARDED_ROWS_PER_REFIT = 140

type Scorer = Callable[[float], Dialogue[Array]]
"""For an alpha, each fold's held-out loss, up to a constant, as a share of the mean loss."""


def cross_validate(course: Course) -> Dialogue[None]:
    problem, plug_in = course.problem, course.alpha
    folds = _scored_folds(problem)
    if course.tuning or not folds or not plug_in:  # an exact fit has no noise to tune against
        return
    if not _has_many_rows(problem):
        yield from _walk(course, (yield from _by_refitting(course, folds)), plug_in, 2, folds)
    elif problem.family.scaled:
        yield from _walk(course, (yield from _on_surrogate(course, plug_in)), plug_in, 1.5, folds)
    else:  # a likelihood's curvature changes as coefficients grow, so expand it near the choice
        near = plug_in / 2.5
        for _ in range(_MAX_EXPANSIONS):
            best = yield from _walk(
                course, (yield from _on_surrogate(course, near)), plug_in, 1.25, folds
            )
            if near / 1.5 < best < 2 * near:
                break
            near = best


def _walk(
    course: Course, score: Scorer, plug_in: float, ratio: float, folds: int
) -> Dialogue[float]:
    """Take alpha down from above the plug-in value until the held-out loss has turned up."""
    # Short of room, do not go on to alphas at which the fit passes through the rows.
    patience, floor = (2, 1e-4) if folds == FOLDS else (1, 0.1)
    alphas: list[float] = []
    losses: list[Array] = []
    tie = 1e-7 * course.descent.size(Lasso(0))  # ties go to the simpler model
    alpha, best, worse = 2 * plug_in, 0, 0
    while worse < patience and alpha >= floor * plug_in:
        alphas.append(alpha)
        losses.append((yield from score(alpha)))
        rise = losses[-1].sum() - losses[best].sum()
        best = len(losses) - 1 if rise < -tie else best
        worse = worse + 1 if rise > tie else 0
        alpha /= ratio
    excess = FOLDS * (np.array(losses) - losses[best])
    errors = excess.std(axis=1, ddof=folds > 1) / folds**0.5
    course.tuning = Tuning(alphas=np.array(alphas), losses=excess.mean(axis=1), errors=errors)
    course.alpha = alphas[best]
    return alphas[best]


def notes(problem: Problem) -> list[str]:
    if not problem.cross_validated or (folds := _scored_folds(problem)) == FOLDS:
        return []
    how = f"was scored on {folds} of the {FOLDS} folds" if folds else 'has its "auto" value'
    return [f"alpha {how}, because with so few rows more fits would expose one."]


def _has_many_rows(problem: Problem) -> bool:
    most = min(curvature.MAX_MATRIX_CELLS, problem.hessian_limit, problem.rows / _ROWS_PER_COLUMN)
    return len(problem.unit) <= most


def _scored_folds(problem: Problem) -> int:
    """Each refitted fold releases some 30 weightings, and a guarded site's room for those grows
    with the rows. A quantile's sharper weightings take twice as much."""
    if not problem.guarded or _has_many_rows(problem):
        return FOLDS
    cost = len(problem.study.families) * (1 + problem.family.kinked)
    return min(problem.rows // (cost * _GUARDED_ROWS_PER_REFIT), FOLDS)


def cv_folds(problem: Problem, count: int = FOLDS, *, inside: bool) -> list[Fold]:
    seed = problem.study.seed
    direction = (
        np.random.default_rng(seed).normal(size=len(problem.unit)) / len(problem.unit) ** 0.5
    )
    sd = np.sqrt(np.where(problem.variance > 0, problem.variance, np.inf))
    key = problem.point(np.append(problem.location, direction * problem.spread / sd), Squared())
    return [
        Fold(index=index, inside=inside, key=key, unit=problem.spread, seed=seed)
        for index in range(count)
    ]


def _on_surrogate(course: Course, near: float) -> Dialogue[Scorer]:
    """With many rows for each coefficient, the folds' gradients at one point tell enough: the
    quadratic model both fits and scores every candidate, and no further round is needed."""
    problem, descent = course.problem, course.descent
    yield from descent.converge(course.penalty(near), 1e-3, descent.rounds + 10)
    theta, at = descent.theta, problem.point(descent.theta, descent.loss)

    def gradients() -> Dialogue[list[Array]]:
        folds = cv_folds(problem, inside=True)
        answers = yield [Gradient(center=problem.center, at=at, fold=fold) for fold in folds]
        return [problem.gradient(sums["gradient"], problem.rows) for sums in answers]

    def curvatures() -> Dialogue[curvature.Curvature]:
        source, weighted = descent.curvature.plain(), None if problem.family.scaled else at
        if not isinstance(source, curvature.WorkingSet) or (
            weighted is None and len(problem.unit) <= curvature.ALL_AT_ONCE
        ):
            return (yield from source.refresh(None, theta, weighted, None))
        columns = problem.free[1:].nonzero()[0]
        [whole] = yield from curvature.hessians(problem, [weighted], columns, None)
        weight = whole[0, 0] if weighted else None
        return replace(source, columns=columns, gram=whole, hessian=whole, weight=weight)

    held, source = yield from both(gradients(), curvatures())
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


def _by_refitting(course: Course, folds: int) -> Dialogue[Scorer]:
    """With few rows, the point of expansion has seen the held-out ones, so fit each fold anew."""
    problem, loss = course.problem, course.descent.loss
    # As alpha falls, rows cross a corner of the loss one by one, and would stand out.
    loss, unit = loss.smooth() if problem.guarded else (loss, 1)
    start = problem.point(course.descent.theta, loss)
    descents = [course.descent.fork() for _ in range(folds)]
    for descent, fold in zip(descents, cv_folds(problem, folds, inside=False), strict=True):
        descent.restrict(fold)
    yield from together([descent.visit(descent.theta, loss) for descent in descents])

    def score(alpha: float) -> Dialogue[Array]:
        penalty = replace(course.penalty(alpha), alpha=alpha * _TRAINING / unit)
        proposals = yield from together(
            [descent.converge(penalty, 1e-3, descent.rounds + 20) for descent in descents]
        )
        answers = yield [
            Gradient(
                center=problem.center, at=problem.point(p.target, loss), baseline=start, fold=fold
            )
            for p, fold in zip(proposals, cv_folds(problem, folds, inside=True), strict=True)
        ]
        return np.array([unit * float(sums["change"]) / problem.rows for sums in answers])

    return score

"""Repeats a published step from the anchor's fit, and judges where it leads.

No step is damped or undone, as in the sources. Converged means that alpha has reached its final
value and the iterate is the pooled optimum to within the tolerance: neither the method's last
step nor a gradient step on the pooled objective promises more than that.
"""

import math

import numpy as np

from fedfit_common.penalties import Penalty
from fedfit_common.protocol.envelope import Question, Sums
from fedfit_common.schema import Array
from fedfit_common.solvers.active_set import Unbounded
from fedfit_server.methods.published.anchor import Anchor
from fedfit_server.methods.published.settings import KERNEL_METHODS, USE_DEFAULT, Settings
from fedfit_server.methods.published.steps import QuadraticStep, ShiftedStep, Visit
from fedfit_server.results.result import Estimate

MAX_ROUNDS = 50
_PATIENCE = 3
"""A run has diverged once it is clearly worse than its best for this many rounds on end."""


def iterate(anchor: Anchor, settings: Settings) -> Estimate:
    problem, study = settings.problem, settings.problem.study
    step = (ShiftedStep if study.method == "csl" else QuadraticStep)(anchor)
    limit = study.max_rounds or MAX_ROUNDS
    theta, settings = anchor.own_fit(settings)
    anchor.federation.phase = "fit"
    here, sums = _visit(anchor, settings, theta, settings.alpha(anchor.rows), None)
    best, setbacks = here, 0
    for number in range(1, limit + 1):
        if here is best:
            settings = settings.revised(here.theta, sums, problem.rows)
        penalty = settings.penalty(settings.alpha(problem.rows))
        # However few the rounds, the last one uses an alpha that the study states.
        last_chance = number == limit and isinstance(study.alpha, float)
        alpha = penalty.alpha if last_chance else _alpha(anchor, settings, here, number)
        try:
            theta = step(here, settings, alpha)
        except Unbounded:
            return _abandon(anchor, settings, best, f"Its surrogate is unbounded in round {number}")
        before, (here, sums) = here, _visit(anchor, settings, theta, alpha, best)

        objective, gap = here.objective(penalty), _gap(settings, penalty, before, here)
        # The change in gradient along a step tells how far the fitted values moved.
        bend = float((theta - before.theta) @ (here.gradient - before.gradient))
        moved = math.sqrt(max(bend, 0) / here.weight)
        anchor.federation.report(settings.progress(theta, moved, objective, gap))
        if alpha == penalty.alpha and gap <= _tolerance(settings):
            return settings.estimate(theta, here.loss, alpha, "")
        excess = (objective - best.objective(penalty)) / _typical_loss(settings, best)
        best = here if excess <= 0 else best
        setbacks = setbacks + 1 if excess > _noise(settings) else 0
        if setbacks == _PATIENCE:
            return _abandon(anchor, settings, best, f"It diverged by round {number}")
    reason = f"Stopped after {limit} round{'s' * (limit > 1)}, short of the pooled optimum."
    return settings.estimate(here.theta, here.loss, here.alpha, f"{reason} {USE_DEFAULT}")


def _alpha(anchor: Anchor, settings: Settings, here: Visit, number: int) -> float:
    """Falls by √2 a round, from the alpha for the anchor's rows to the one for all rows."""
    problem = settings.problem
    alpha = settings.alpha(anchor.rows) * 0.5 ** (number / 2)
    if problem.penalty and problem.study.method in KERNEL_METHODS:
        # The source picks each round's alpha on held-out rows, and its theory ties alpha to the
        # current error. The pooled gradient measures that error at no cost.
        alpha = max(alpha, float(np.abs(here.gradient[1:]).max()) / math.sqrt(2))
    final = settings.alpha(problem.rows)
    return alpha if alpha > 1.01 * final else final


def _visit(
    anchor: Anchor, settings: Settings, theta: Array, alpha: float, best: Visit | None
) -> tuple[Visit, Sums]:
    """Ask all sites. The loss is measured from the best iterate so far."""
    problem, method, rows = settings.problem, settings.problem.study.method, settings.problem.rows
    loss = settings.kernel(rows) if method == "dpqr" else settings.loss(rows)
    baseline = None if best is None else problem.point(best.theta, loss)
    wanted = {"baseline": baseline, "total": best is None and not problem.guarded}
    questions: list[Question] = [settings.gradient(theta, loss).model_copy(update=wanted)]
    if method == "drel":
        questions.append(settings.gradient(theta, settings.kernel(rows)))
    answers = anchor.federation.exchange(questions).sums
    sums = answers[0]
    # The check loss has no curvature, so normal residuals' density stands in.
    weight = float(answers[-1]["curvature"]) / rows or 0.4 / settings.scale
    value = float(sums.get("loss", 0)) / rows
    if best is not None:
        value = best.value + float(sums["change"]) / rows
    return Visit(theta, alpha, loss, problem.gradient(sums["gradient"], rows), weight, value), sums


def _gap(settings: Settings, penalty: Penalty, before: Visit, here: Visit) -> float:
    """The larger promise of the step just taken and of a proximal gradient step, relative.

    The first sees flat directions. The second sees a method that is stuck, as at a kink.
    """
    theta, variance = here.theta, settings.problem.variance
    promised = before.gradient @ (before.theta - theta)
    promised += penalty.value(before.theta[1:]) - penalty.value(theta[1:])
    length = 1 / (here.weight * (float(variance.max(initial=0)) or 1))
    move = theta[1:] - penalty.prox(theta[1:] - length * here.gradient[1:], length)
    remaining = move @ move / length + here.gradient[0] ** 2 / here.weight
    return float(max(abs(promised), remaining)) / 2 / _typical_loss(settings, here)


def _typical_loss(settings: Settings, visit: Visit) -> float:
    """The mean loss if it is squared. For others a stand-in, which outliers do not inflate."""
    return settings.score2 / (2 * visit.weight)


def _noise(settings: Settings) -> float:
    """The relative gap of an estimate that is one standard error off in each coefficient."""
    return settings.size / settings.problem.rows


def _tolerance(settings: Settings) -> float:
    """The check loss's gradient jumps, so its iterates never rest: half a standard error."""
    study = settings.problem.study
    jumps = settings.family.kinked and study.method != "dpqr"
    return study.tol or (_noise(settings) / 4 if jumps else 1e-6)


def _abandon(anchor: Anchor, settings: Settings, best: Visit, why: str) -> Estimate:
    reason = (
        f"{why}, so these are the best round's coefficients. The rows of site {anchor.name} may "
        f"be too few or too unlike the rest, or many responses tied. {USE_DEFAULT}"
    )
    return settings.estimate(best.theta, best.loss, best.alpha, reason)

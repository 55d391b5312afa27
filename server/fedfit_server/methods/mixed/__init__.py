"""A random intercept for groups that lie within sites.

For a given variance the likelihood is a sum over groups, so each site integrates out its own.
The search starts from the fit without intercepts, and takes one round for each step.

    marginal     the sites' sums at one point
    reml         the next point, for least squares
    quadrature   the next point, for a likelihood
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedfit_common.errors import DataError, Rule, StudyError
from fedfit_common.penalties import Lasso
from fedfit_server.federation.federation import Dialogue, Federation, both
from fedfit_server.federation.rounds import Progress
from fedfit_server.methods.mixed import quadrature, reml
from fedfit_server.methods.mixed.marginal import Marginal, Standing, ask
from fedfit_server.methods.newton import redundant_columns, separation
from fedfit_server.methods.newton.curvature import WorkingSet
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.frame import Frame
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Estimate, Inference, RandomIntercept

MAX_ROUNDS = 100
_FIRST_VARIANCE = 0.25
_MOST_COVER = 1
"""In squared standard errors."""
_SLIGHT = 0.05
"""In the log-likelihood. Cover, or quadrature's error, can outweigh a change of this size."""

_STAND: dict[str | None, Callable[[Marginal, Standing | None], Standing]] = {
    "reml": reml.stand,
    "quadrature": quadrature.stand,
}


def fit(federation: Federation, problem: Problem, notes: list[str]) -> list[Estimate]:
    descent, limit = Descent(problem, federation.report), problem.study.max_rounds or MAX_ROUNDS
    federation.phase = "fit"
    federation.hold(descent.visit(descent.theta, problem.family))
    source = descent.curvature
    if not isinstance(source, WorkingSet) or source.columns is None or source.gram is None:
        raise StudyError("a random intercept needs fewer columns: these are too many for a Hessian")
    notes += redundant_columns(descent)
    if reason := federation.hold(separation.check(descent, Lasso(0), limit)):
        intercept, coef = problem.original(descent.theta)
        return [Estimate(intercept=intercept, coef=coef, converged=False, reason=reason)]
    frame = Frame(problem, source.columns, source.gram)
    end, reason = federation.hold(_search(frame, descent, limit, federation.covers))
    if federation.covers[-1] > _MOST_COVER:
        reason = (
            "A patient stands out so far that the guards' cover swamps the fit. Limit the rows "
            "with `where`, or ask the stewards to approve the study exactly."
        )
    if not (end.variance or reason):
        notes.append(
            "The groups differ no more than chance would make them, so the variance of their "
            "intercepts is 0 and this is the fit without them."
        )
    if not reason and problem.study.allows_for_overdispersion:
        federation.phase = "inference"
        with federation.expecting([Rule.EXPOSURE]) as refusals:
            at = federation.hold(ask(frame, end.theta, end.variance, excess=True))
            end = replace(end, inverse=end.inverse + at.widening())
        if refusals:
            withheld = {"no_inference": f"they were refused ({refusals[0]})", "refused": True}
            return [_estimate(end, reason).model_copy(update={"inference": None} | withheld)]
    return [_estimate(end, reason)]


def _search(
    frame: Frame, descent: Descent, limit: int, covers: list[float]
) -> Dialogue[tuple[Standing, str]]:
    """Where it ended, and why that is no optimum if it is none. `covers` grows with each round."""
    problem = frame.problem
    stand = _STAND[problem.family.integration]
    # The last step is taken unseen. Guards count each further look at nearly the same point.
    tol = (problem.study.tol or 0) * problem.rows or (1e-6 if problem.guarded else 1e-10)
    theta = descent.propose(Lasso(0), 1e-12).target
    plain, first = yield from both(ask(frame, theta, 0), ask(frame, theta, _FIRST_VARIANCE))
    _check(plain)
    now, share, least = stand(first, None), 1.0, plain.numbers.get("value", 0) + _SLIGHT
    for _ in range(descent.rounds + 1, limit):
        objective = None if now.value is None else now.value / problem.rows
        size = float(np.linalg.norm(now.theta - now.at.theta))
        descent.report(Progress(objective, now.gain / problem.rows, size, len(frame.columns)))
        if now.obstacle:
            return now, f"{now.obstacle} Drop the random intercept, or model the groups' means."
        settled = now.gain <= max(tol, 1e-12)
        if settled and (now.value is None or now.value <= least + covers[-1]):
            return now, ""
        if settled:  # a lesser peak
            now = stand(plain, None)
            continue
        theta = now.theta - (1 - share) * (now.theta - now.at.theta)
        variance = now.variance - (1 - share) * (now.variance - now.at.variance)
        new = stand((yield from ask(frame, theta, variance)), now)
        if now.gain / 2 < new.gain < max(covers[-2:]):  # as near as the guards' cover lets it come
            return new, ""
        worse = new.value is not None and now.value is not None and new.value > now.value + _SLIGHT
        worse &= not (covers[-1] and new.gain < now.gain)  # cover moves the gradient alone
        now, share = (now, share / 3) if worse else (new, 1)
    return now, f"Stopped after {limit} fitting rounds, short of the optimum. Raise max_rounds."


def _check(plain: Marginal) -> None:
    problem, groups = plain.frame.problem, round(plain.numbers["groups"])
    term = f"{problem.study.random_intercept}"
    if groups < 2:
        raise DataError(f"{term} has only one group. Add sites, or name a column of groups")
    if plain.spare < 1e-8 * plain.numbers["precision"]:
        raise StudyError(f"the other terms already tell all groups of {term} apart. Drop one")
    lone = problem.rows - len(plain.step) < 2 or groups >= problem.rows
    if lone and (problem.family.scaled or problem.family.binary):
        raise DataError(f"{term} needs groups of several rows, but each has about one")


def _estimate(end: Standing, reason: str) -> Estimate:
    frame, problem, scale = end.at.frame, end.at.frame.problem, end.residual_variance
    intercept, coef = problem.original(end.theta)
    inference, wanted = None, problem.study.wants_errors(problem.structure)
    if wanted and not reason:
        spare = problem.family.spare(problem.rows, len(frame.entries))
        inference = Inference(
            entries=frame.entries,
            values=np.append(intercept, coef)[frame.entries],
            covariance=frame.covariance(end.inverse)
            * problem.rows
            * (1 if scale is None else scale),
            freedom=end.at.freedom().clip(1, min(spare, Inference.NORMAL)),
            statistics=end.statistics,
        )
    return Estimate(
        intercept=intercept,
        coef=coef,
        converged=not reason,
        reason=reason,
        estimand=f"{problem.family.estimand}, within a group",
        inference=inference,
        no_inference="the fit did not converge" * bool(wanted and reason),
        random=RandomIntercept(
            groups=round(end.at.numbers["groups"]),
            group_sd=math.sqrt(end.variance * (1 if scale is None else scale)),
            residual_sd=scale and math.sqrt(scale),
        ),
    )

"""One estimate's way from the pilot fit to the optimum of the study's own objective."""

import math
from statistics import NormalDist

from fedfit_common.losses import Loss
from fedfit_common.penalties import Penalty
from fedfit_common.schema import Array
from fedfit_server.federation import Dialogue
from fedfit_server.methods import defaults
from fedfit_server.methods.newton.concessions import Concessions
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.pilot import TIED, Pilot
from fedfit_server.methods.objective import given_width, loss_at, penalty_at
from fedfit_server.problem import Problem
from fedfit_server.results.result import Estimate, Tuning

MAX_ROUNDS = 1000
_NARROWING = 4
_EXACT = 1e-8
"""The bandwidth, in residual scales, that stands for zero. The check loss is then within
0.4 bandwidths of its least value."""


def tolerance(problem: Problem) -> float:
    if problem.study.tol:
        return problem.study.tol
    if not problem.guarded:
        return 1e-8 if problem.penalty else 1e-12
    # Further steps would use up the sites' room for exposure and change nothing that matters:
    # a gap of 0.001/N is a step of 0.03 standard errors.
    return 1e-7 if problem.penalty else 1e-3 / problem.rows


class Course:
    def __init__(
        self, descent: Descent, pilot: Pilot | None, quantile: float, concessions: Concessions
    ) -> None:
        self.descent = descent
        descent.weighted = concessions.weighted
        self.problem = problem = descent.problem
        self.pilot = pilot
        self.quantile = quantile
        self.tuning: Tuning | None = None
        self.theta = descent.theta
        self.weight = descent.weight
        self.reason = ""
        self.tied = False
        """Whether the fit passes exactly through many rows."""
        alpha = problem.study.alpha
        self.alpha = alpha if isinstance(alpha, float) else None
        self.width = self.goal = self.ceiling = given_width(problem) or 0.0
        if pilot is not None:
            self._choose_widths(pilot, concessions.threshold_share)

    def _choose_widths(self, pilot: Pilot, share: float) -> None:
        """`width` is the threshold or bandwidth to start with, and `goal` the narrowest."""
        problem, scale, given = self.problem, pilot.scale, given_width(self.problem)
        self.width = defaults.bandwidth(scale, problem.rows, pilot.size)
        self.tied = pilot.off_fit is not None and not given
        if given == 0:
            self.goal = max(_EXACT * scale, 1e2 * problem.resolution)
        elif given is None and problem.study.loss == "quantile":
            stages = 1 if problem.guarded else 3
            self.goal = max(self.width / _NARROWING**stages, 1e2 * problem.resolution)
            self.goal = self.width if self.tied else self.goal
        elif given is None:
            if (pilot.off_fit or 0) > TIED:
                scale, self.tied = problem.spread, False
            self.ceiling = share * defaults.threshold(scale, problem.rows, pilot.size)
            self.goal = min(self.ceiling, share * defaults.tail_threshold(scale, problem.rows))
        # A collapsed pilot says nothing of other quantiles, and may have left rare levels behind.
        if self.tied and (self.quantile != 0.5 or not problem.guarded):
            self.width = defaults.bandwidth(problem.spread, problem.rows, pilot.size)
        self.width = max(self.width, self.goal)

    @property
    def loss(self) -> Loss:
        return loss_at(self.problem, self.quantile, self.width)

    def begin(self) -> Dialogue[None]:
        """Take the pilot's last step, and take up the study's loss there."""
        descent, problem = self.descent, self.problem
        if self.pilot is not None:
            theta = self.pilot.proposal.target.copy()
            theta[0] += problem.free[0] * self.pilot.scale * NormalDist().inv_cdf(self.quantile)
            descent.moved = self.pilot.proposal.length
            if self.pilot.off_fit is not None:
                descent.scale = max(descent.scale, self.width)
            sharp = descent.wants_hessian(self.loss, slow=True)
            yield from descent.visit(theta, self.loss, sharp=sharp)
        while self.width < self.ceiling and not self.tied:
            if (
                factor := defaults.tail_room(
                    descent.weight, self.width / descent.scale, problem.rows
                )
            ) == 1:
                break
            self.width = self.goal = min(factor * self.width, self.ceiling)
            yield from descent.visit(descent.theta, self.loss)
        self.weight = descent.weight
        if self.alpha is None:
            score2 = descent.score2
            if problem.study.loss == "quantile":
                score2 = self.quantile * (1 - self.quantile)
            self.alpha = defaults.alpha(problem, score2, problem.rows)

    def penalty(self, alpha: float | None = None) -> Penalty:
        assert self.alpha is not None
        return penalty_at(self.problem, self.problem.penalty, alpha or self.alpha, self.weight)

    def finish(self) -> Dialogue[None]:
        """Narrow the loss in stages to its goal, then converge."""
        descent, problem, tol = self.descent, self.problem, tolerance(self.problem)
        limit = problem.study.max_rounds or MAX_ROUNDS
        earlier: tuple[float, Array] | None = None
        while self.width > self.goal:
            proposal = yield from descent.converge(self.penalty(), self._stage_tolerance(), limit)
            self.weight = descent.weight
            if self._smooth_enough() or descent.rounds >= limit:
                break
            width, theta = self.width, proposal.target
            self.width = max(width / _NARROWING, self.goal)
            guess = theta
            if earlier is not None:  # for narrow kernels the solution is linear in the bandwidth
                guess = theta + (theta - earlier[1]) * (width - self.width) / (earlier[0] - width)
                guess *= theta != 0
            earlier = width, theta
            yield from descent.visit(guess, self.loss, sharp=descent.weighted)
            descent.radius = 2 * width
        if earlier is not None:
            tol = min(tol, self._stage_tolerance())
        proposal = yield from descent.converge(self.penalty(), tol, limit)
        if self.tied:  # the last stage may have cleared that
            self._smooth_enough()
        self.theta = descent.theta
        if proposal.complete and proposal.gap <= tol and self.width <= self.goal:
            self.theta = proposal.target
        else:
            self.reason = (
                f"Stopped after {descent.rounds} fitting round{'s' * (descent.rounds != 1)}, "
                "short of the optimum. Raise max_rounds."
            )

    def _stage_tolerance(self) -> float:
        """A narrow kernel's curvature holds over one width only, and so does the surrogate's
        promise. The gap must then be far below what one row adds over that distance."""
        descent, rows = self.descent, self.problem.rows
        if given_width(self.problem) is None:
            return max(1e-2 / rows, tolerance(self.problem))
        one_row = self.width * math.sqrt(descent.score2) / rows
        return max(1e-4 * one_row / (descent.size(self.penalty()) or 1), 1e-14)

    def _smooth_enough(self) -> bool:
        """An automatic bandwidth narrows further only while it is far too wide for the density
        at this quantile, as it is on tied responses or at the steep end of a skewed law."""
        if (
            self.pilot is None
            or self.problem.study.loss != "quantile"
            or given_width(self.problem) is not None
        ):
            return False
        normal = NormalDist()
        scale = normal.pdf(normal.inv_cdf(self.quantile)) / self.descent.weight
        usual = defaults.bandwidth(scale, self.problem.rows, self.pilot.size)
        off_fit, tail = self.pilot.off_fit, min(self.quantile, 1 - self.quantile)
        surely = off_fit is not None and (tail == 0.5 or off_fit < tail)
        self.tied = surely or self.width > 2.5 * usual
        self.goal = self.goal if self.tied else self.width
        return not self.tied

    def estimate(self) -> Estimate:
        problem, loss = self.problem, self.problem.study.loss
        intercept, coef = problem.original(self.theta)
        width = self.width if given_width(problem) is None else given_width(problem)
        return Estimate(
            intercept=intercept,
            coef=coef,
            converged=not self.reason,
            reason=self.reason,
            quantile=self.quantile if loss == "quantile" else None,
            threshold=width if loss == "huber" else None,
            bandwidth=width if loss == "quantile" else None,
            alpha=self.alpha if problem.penalty else None,
            scale=None if self.pilot is None else self.pilot.scale,
            tuning=self.tuning,
        )

"""One estimate's way from the pilot fit to the optimum of the study's own objective."""

import math

from fedfit_common.families import Family
from fedfit_common.penalties import Penalty
from fedfit_common.protocol.fitting import Tails
from fedfit_common.schema import Array
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods import defaults
from fedfit_server.methods.newton import dispersion, separation
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.pilot import Pilot
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Estimate, Tuning

MAX_ROUNDS = 1000


def tolerance(problem: Problem) -> float:
    if problem.study.tol:
        return problem.study.tol
    # A likelihood is smooth, so the last step gains many more digits.
    return 1e-8 if problem.penalty else 1e-12 if problem.family.scaled else 1e-9


class Course:
    def __init__(self, descent: Descent, pilot: Pilot | None, family: Family) -> None:
        self.descent = descent
        self.problem = problem = descent.problem
        self.pilot = pilot
        self.residuals = pilot.residuals if pilot else None
        self.family = family
        self.tuning: Tuning | None = None
        self.theta = descent.theta
        self.weight = descent.weight
        self.reason = ""
        alpha = problem.study.alpha
        self.alpha = alpha if isinstance(alpha, float) else None
        self.width = family.choose_width(self.residuals)

    @property
    def loss(self) -> Family:
        return self.family.at_width(self.width.value)

    def measure_tails(self) -> Dialogue[None]:
        """For a width that depends on more than the residuals' scale."""
        if self.pilot is not None and self.width.ladder is not None:
            at = self.problem.point(self.pilot.proposal.target, self.descent.loss)
            [sums] = yield [Tails(center=self.problem.center, at=at, thresholds=self.width.ladder)]
            self.width.settle(sums["tails"])

    def run(self) -> Dialogue[None]:
        if not self.problem.cross_validated:  # which begins it
            yield from self.begin()
        yield from self._finish()

    def begin(self) -> Dialogue[None]:
        """Take the pilot's last step, and take up the study's loss there."""
        descent, problem, width = self.descent, self.problem, self.width
        if self.pilot is not None:
            theta = self.pilot.proposal.target.copy()
            theta[0] += problem.free[0] * self.family.shift(self.pilot.residuals.scale)
            descent.moved = self.pilot.proposal.length
            if self.pilot.residuals.off_fit is not None:
                descent.scale = max(descent.scale, min(width.value, problem.spread))
            sharp = descent.wants_hessian(self.loss, slow=True)
            yield from descent.visit(theta, self.loss, sharp=sharp)
            yield from self._disperse(None, 1e-4)  # alpha goes by the size of the scores
        while width.widen(descent.weight, descent.scale):
            yield from descent.visit(descent.theta, self.loss)
        self.weight = descent.weight
        if self.alpha is None:
            score2 = self.family.score_variance or descent.score2
            self.alpha = defaults.alpha(problem, score2, problem.rows)

    def penalty(self, alpha: float | None = None) -> Penalty:
        assert self.alpha is not None
        return defaults.penalty(
            self.problem, self.problem.penalty, alpha or self.alpha, self.weight
        )

    def _finish(self) -> Dialogue[None]:
        """Narrow the loss in stages to its goal, then converge."""
        descent, width, tol = self.descent, self.width, tolerance(self.problem)
        limit = self.problem.study.max_rounds or MAX_ROUNDS
        earlier: tuple[float, Array] | None = None
        while width.value > width.goal:
            proposal = yield from descent.converge(self.penalty(), self._stage_tolerance(), limit)
            self.weight = descent.weight
            width.review(descent.weight)
            if width.value <= width.goal or descent.rounds >= limit:
                break
            wider, theta = width.value, proposal.target
            width.narrow()
            guess = theta
            if earlier is not None:  # for narrow kernels the solution is linear in the bandwidth
                guess = theta + (theta - earlier[1]) * (wider - width.value) / (earlier[0] - wider)
                guess *= theta != 0
            earlier = wider, theta
            yield from descent.visit(guess, self.loss, sharp=descent.weighted)
            descent.radius = 2 * wider
        if earlier is not None:
            tol = min(tol, self._stage_tolerance())
        self.reason = yield from separation.check(descent, self.penalty(), limit)
        if self.reason:
            self.theta = descent.theta
            return
        dispersed = yield from self._disperse(self.penalty(), tol)
        proposal = yield from descent.converge(self.penalty(), tol, limit)
        if width.tied:  # the last stage may have cleared that
            width.review(descent.weight)
        self.theta = descent.theta
        if proposal.settled(tol) and dispersed and width.value <= width.goal:
            self.theta = proposal.target
        else:
            self.reason = (
                f"Stopped after {descent.rounds} fitting round{'s' * (descent.rounds != 1)}, "
                "short of the optimum. Raise max_rounds."
            )

    def _disperse(self, penalty: Penalty | None, tol: float) -> Dialogue[bool]:
        """Fit any dispersion, and say whether it settled."""
        if not self.family.dispersed:
            return True
        limit = self.problem.study.max_rounds or MAX_ROUNDS
        settled = yield from dispersion.settle(self.descent, penalty, tol, limit)
        self.family = self.descent.loss
        return settled

    def _stage_tolerance(self) -> float:
        """A narrow kernel's curvature holds over one width only, and so does the surrogate's
        promise. The gap must then be far below what one row adds over that distance."""
        descent, rows = self.descent, self.problem.rows
        if self.width.automatic:
            return max(1e-2 / rows, tolerance(self.problem))
        one_row = self.width.value * math.sqrt(descent.score2) / rows
        return max(1e-4 * one_row / (descent.size(self.penalty()) or 1), 1e-14)

    def estimate(self) -> Estimate:
        intercept, coef = self.problem.original(self.theta)
        return Estimate(
            intercept=intercept,
            coef=coef,
            converged=not self.reason,
            reason=self.reason,
            estimand=self.width.estimand,
            alpha=self.alpha if self.problem.penalty else None,
            scale=self.residuals.scale if self.residuals and self.family.scaled else None,
            tuning=self.tuning,
            **self.family.at_width(self.width.reported).model_dump(
                include={*Estimate.model_fields}
            ),
        )

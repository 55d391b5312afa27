"""Trust-region proximal Newton on the pooled objective, one round for each trial point."""

import contextlib
import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fedfit_common.families import Family
from fedfit_common.penalties import Concave, Penalty
from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.fitting import Fold, Gradient
from fedfit_common.schema import Array
from fedfit_common.solvers.active_set import Unbounded
from fedfit_server.federation.federation import Dialogue, both
from fedfit_server.federation.rounds import Progress
from fedfit_server.methods import defaults
from fedfit_server.methods.newton import curvature
from fedfit_server.methods.newton.surrogate import Goal, Secant
from fedfit_server.methods.problem import Problem

_SECANTS = 30


@dataclass(frozen=True)
class Proposal:
    goal: Goal
    target: Array
    gain: float
    """The fall in the objective that the surrogate expects at the target."""
    length: float
    gap: float
    """The fall that it expects with no limit on the step, relative to the objective's size."""
    complete: bool
    """Whether that gap takes every coefficient into account."""
    floor: float
    """A smaller gap is lost in the guards' cover."""

    def settled(self, tol: float) -> bool:
        return self.complete and self.gap <= max(tol, self.floor)


class Descent:
    """Where one estimate stands. With a `fold`, sums cover its rows but are divided by all."""

    loss: Family
    gradient: Array
    score2: float
    """The mean squared score."""
    weight: float
    """The mean curvature weight."""

    def __init__(self, problem: Problem, report: Callable[[Progress], None]) -> None:
        self.problem = problem
        self.report = report
        self.fold: Fold | None = None
        self.theta = problem.start()
        self.scale = problem.spread
        self.curvature = curvature.choose(problem)
        self.secants: list[Secant] = []
        self.radius = math.inf
        self.mean_loss = 0.0
        self.moved = 0.0
        self.rounds = 0
        self.weighted = True

    def fork(self) -> Descent:
        twin = copy.copy(self)
        twin.rounds = 0
        return twin

    def restrict(self, fold: Fold) -> None:
        """Go on with these rows only, unseen. Guarded sites give the Gram matrix of all rows."""
        self.fold, self.report = fold, lambda _: None
        if self.problem.guarded:
            self.weighted = False
        else:
            self.curvature = self.curvature.forgotten()

    def size(self, penalty: Penalty) -> float:
        """About the objective, but no outlier inflates it."""
        return self.loss.size(self.score2, self.weight, self.scale) + penalty.value(self.theta[1:])

    def visit(
        self, theta: Array, loss: Family, *, sharp: bool = False, goal: Goal | None = None
    ) -> Dialogue[None]:
        """Move to theta and take up this loss, whatever becomes of the objective."""
        problem, probe = self.problem, defaults.probe(self.scale)
        wanted = {"scale": probe} if loss.scaled else {"curvature": True}
        sums, source = yield from self._ask(
            theta, loss, goal, sharp, total=not problem.guarded, **wanted
        )
        self.theta, self.loss, self.secants = theta, loss, []
        self.curvature = source if sharp else source.plain()
        self.mean_loss = float(sums.get("loss", problem.rows * self.mean_loss)) / problem.rows
        if loss.scaled:
            spread = float(sums["spread"]) / float(sums.get("rows", problem.rows) or 1)
            self.scale = max(defaults.residual_scale(spread, probe), 1e3 * problem.resolution)
        self.radius = 10 * max(self.scale, self.moved)
        self._adopt(sums, float(sums["curvature"]) / problem.rows)

    def propose(self, penalty: Penalty, tol: float) -> Proposal:
        size = max(self.size(penalty), self.weight * self.problem.resolution**2 / tol)
        goal = Goal(self.theta, self.gradient, penalty, tol * size)
        model = self.curvature.surrogate(self._secant_weight(), self.secants)
        damping, gap = 1e-10 * self.weight, None
        while True:
            target, length, bend = self.theta, math.inf, 0.0
            with contextlib.suppress(Unbounded):
                target = model.minimise(goal, damping)
                length = model.length(target - self.theta)
                bend = model.quadratic(target - self.theta) / length**2 if length else 0
            if length > self.radius and goal.explore and isinstance(penalty, Concave):
                goal = replace(goal, explore=False)  # the surrogate is no guide that far away
                continue
            gain = model.gain(goal, target)
            if gap is None:
                gap = abs(gain) / size if length < math.inf else 1.0
            if length <= self.radius:
                complete = model.solved and self.curvature.covers(goal)
                return Proposal(goal, target, gain, length, gap, complete, self.problem.floor)
            damping = (damping + bend) * min(1.2 * length / self.radius, 100) - bend

    def attempt(self, proposal: Proposal, *, sharp: bool) -> Dialogue[None]:
        """Move to the target if the objective falls there. If not, trust the surrogate less."""
        problem, target, goal = self.problem, proposal.target, proposal.goal
        baseline = problem.point(self.theta, self.loss)
        sums, source = yield from self._ask(target, self.loss, goal, sharp, baseline=baseline)
        step, change = target - self.theta, float(sums["change"]) / problem.rows
        gradient = problem.gradient(sums["gradient"], problem.rows)
        before, after = float(self.gradient @ step), float(gradient @ step)
        if not before <= change <= after:  # convexity says that rounding spoilt it
            change = (before + after) / 2
        fall = goal.penalty.value(self.theta[1:]) - goal.penalty.value(target[1:]) - change
        fetched = source is not self.curvature
        if proposal.gain > goal.precision and fall < 1e-4 * proposal.gain:
            self.radius = proposal.length * max(proposal.gain / (2 * proposal.gain - fall), 0.1)
            if fetched:
                self.curvature, self.secants = source.plain(), []
            return
        if fall > proposal.gain / 2:
            self.radius = max(self.radius, 3 * proposal.length)
        secant = step, gradient - self.gradient
        self.secants = [] if fetched else [*self.secants[-_SECANTS:], secant]
        self.theta, self.curvature, self.moved = target, source, proposal.length
        self.mean_loss += change
        self._adopt(sums, source.weight)

    def converge(self, penalty: Penalty, tol: float, max_rounds: int) -> Dialogue[Proposal]:
        """The last proposal. Its step is left to the caller, who may take it without a round."""
        previous = math.inf
        while True:
            proposal = self.propose(penalty, tol)
            self.show(proposal)
            if proposal.settled(tol) or self.rounds >= max_rounds:
                return proposal
            sharp = self.wants_hessian(self.loss, slow=proposal.gap > previous / 10)
            if proposal.gap > previous / 10 and self.curvature.problem is not self.problem:
                self.curvature = replace(self.curvature, problem=self.problem)  # no more sampling
            previous = proposal.gap
            yield from self.attempt(proposal, sharp=sharp)

    def wants_hessian(self, loss: Family, *, slow: bool) -> bool:
        """Row weights matter where most rows have no curvature. Each set of them costs a wide
        Hessian's bytes, so those are asked sparingly."""
        if not self.weighted or not (loss.uneven or (loss == self.loss and self.weight < 0.6)):
            return False
        # Over many risk sets, working one out takes longer than the round that it might save.
        costly = loss.timed and self.problem.rows * len(self.theta) > 1e6
        cheap = isinstance(self.curvature, curvature.WorkingSet)
        cheap &= self.curvature.problem is self.problem  # secants mend a sample's Hessian best
        cheap &= self.problem.guarded or not costly
        return cheap or slow or not self.curvature.sharp

    def show(self, proposal: Proposal) -> None:
        penalty, coef = proposal.goal.penalty, self.theta[1:]
        objective = self.mean_loss + penalty.value(coef)
        self.report(
            Progress(objective, proposal.gap, self.moved, penalty.size(coef), self.loss.level)
        )

    def _secant_weight(self) -> float:
        """The multiple of the Gram matrix that best matches the latest step."""
        if self.curvature.sharp or not self.secants:
            return self.weight
        step, change = self.secants[-1]
        length = self.curvature.surrogate(1, []).length(step)
        seen = float(step @ change) / length**2 if length else 0
        return seen if 0.01 * self.weight < seen < 100 * self.weight else self.weight

    def _ask(
        self, theta: Array, loss: Family, goal: Goal | None, sharp: bool, **extras: Any
    ) -> Dialogue[tuple[Sums, curvature.Curvature]]:
        """One round: the gradient at theta, and whatever the curvature needs."""
        problem, at = self.problem, self.problem.point(theta, loss)

        def gradient() -> Dialogue[Sums]:
            [sums] = yield [
                Gradient(
                    center=problem.center, at=at, fold=self.fold, every=problem.every, **extras
                )
            ]
            return sums

        fold = None if problem.guarded else self.fold
        refresh = self.curvature.refresh(goal, theta, at if sharp else None, fold)
        self.rounds += 1
        return (yield from both(gradient(), refresh))

    def _adopt(self, sums: Sums, weight: float | None) -> None:
        rows = self.problem.rows
        self.gradient = self.problem.gradient(sums["gradient"], rows)
        self.score2 = float(sums["score2"]) / rows
        if weight is not None:  # where no row has curvature, a little must stand in
            self.weight = max(weight, math.sqrt(self.score2) / (10 * self.scale * rows)) or 1

"""Finds a family's dispersion.

Its estimate hardly depends on the coefficients', so both take their own steps in shared rounds.
"""

from fedfit_common.families import Family
from fedfit_common.penalties import Penalty
from fedfit_common.protocol.fitting import Dispersion
from fedfit_common.schema import Array
from fedfit_server.federation.federation import Dialogue, both
from fedfit_server.methods import variances
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.results.result import Estimate

_ROUGH = 1e-3


def settle(
    descent: Descent, penalty: Penalty | None, tol: float, max_rounds: int
) -> Dialogue[bool]:
    """Whether it got there. Without a penalty to minimise under, the coefficients stay."""
    tol = max(tol, 1e-11)
    slope, bend = yield from _derivatives(descent, descent.theta, descent.loss, 1 / descent.weight)
    moved = 0.0
    while True:
        now = _dispersion(descent.loss)
        noise = max(1 / descent.weight, 1.001 * now)  # about now + 1/mean: variance over mean²
        if moved and penalty is not None:
            # The coefficients lag by one step. What they can yet gain shows how the two interact.
            coupling = 2 * descent.propose(penalty, tol).gain / moved**2
            if coupling < 0.9 * bend:
                slope, bend = slope - coupling * moved, bend - coupling
        new = variances.newton(now, noise, slope, bend)
        gain, rounds = abs(slope * (new - now)) / 2, descent.rounds
        theta, goal = descent.theta, None
        if penalty is not None:
            proposal = yield from descent.converge(penalty, min(max(gain, tol), _ROUGH), max_rounds)
            theta, goal = proposal.target, proposal.goal
        if gain <= tol and descent.rounds == rounds:
            return True
        if descent.rounds >= max_rounds:
            return False
        loss, moved = descent.loss.at_dispersion(new), new - now
        _, (slope, bend) = yield from both(
            descent.visit(theta, loss, sharp=descent.wants_hessian(loss, slow=True), goal=goal),
            _derivatives(descent, theta, loss, noise + new - now),
        )


def notes(estimate: Estimate) -> list[str]:
    poisson = "The counts show no overdispersion, so theta is infinite and this is the Poisson fit."
    return [poisson] * (estimate.dispersion == 0 and estimate.converged)


def _dispersion(loss: Family) -> float:
    return float(vars(loss)["dispersion"])


def _derivatives(
    descent: Descent, theta: Array, loss: Family, noise: float
) -> Dialogue[tuple[float, float]]:
    """The mean loss's first and second."""
    problem, step = descent.problem, 1e-3 * noise
    points = [problem.point(theta, loss.at_dispersion(_dispersion(loss) + h)) for h in (0, step)]
    answers = yield [Dispersion(center=problem.center, at=at) for at in points]
    here, beyond = (float(sums["slope"]) / problem.rows for sums in answers)
    return here, (beyond - here) / step

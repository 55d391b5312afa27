"""Finds a family's dispersion.

Its estimate hardly depends on the coefficients', so both take their own steps in shared rounds.
"""

from fedfit_common.families import Family
from fedfit_common.penalties import Penalty
from fedfit_common.protocol.fitting import Dispersion
from fedfit_common.schema import Array
from fedfit_server.federation.federation import Dialogue, both
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.results.result import Estimate

_ROUGH = 1e-3
_NEGLIGIBLE = 1e-4
"""Of the variance. It would take 200 million rows to tell this share from none."""


def settle(
    descent: Descent, penalty: Penalty | None, tol: float, max_rounds: int
) -> Dialogue[bool]:
    """Whether it got there. Without a penalty to minimise under, the coefficients stay."""
    tol = max(tol, 1e-11)
    slope, bend = yield from _derivatives(descent, descent.theta, descent.loss, 1 / descent.weight)
    while True:
        now = _dispersion(descent.loss)
        noise = max(1 / descent.weight, 1.001 * now)
        new = _step(now, noise, slope, bend)
        gain, rounds = abs(slope * (new - now)) / 2, descent.rounds
        theta, goal = descent.theta, None
        if penalty is not None:
            proposal = yield from descent.converge(penalty, min(max(gain, tol), _ROUGH), max_rounds)
            theta, goal = proposal.target, proposal.goal
        if gain <= tol and descent.rounds == rounds:
            return True
        if descent.rounds >= max_rounds:
            return False
        loss = descent.loss.at_dispersion(new)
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


def _step(dispersion: float, noise: float, slope: float, bend: float) -> float:
    """`noise` is dispersion + 1/mean, the variance of a count relative to its squared mean.

    A likelihood is close to a·log(v) + b/v in a variance v, and far from a parabola. So this is
    Newton's step with that curve matched to the derivatives.
    """
    b, a = noise * bend + slope, noise * bend + 2 * slope
    factor = min(max(b / a, 1e-3), 10) if min(a, b) > 0 else 10 if slope < 0 else 1 / 4
    new = dispersion + noise * (factor - 1)
    return new if new > _NEGLIGIBLE * noise * factor else 0

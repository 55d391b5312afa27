"""Finds a likelihood that has no optimum, as when some group has no events."""

import numpy as np

from fedfit_common.labels import listing
from fedfit_common.penalties import Concave, Penalty
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods.newton.descent import Descent

_PATIENCE = 3


def check(descent: Descent, penalty: Penalty, max_rounds: int) -> Dialogue[str]:
    """Why the fit cannot converge, or nothing.

    Near an optimum Newton's steps shrink at once. Under separation they gain ever less, but go
    on moving the separated rows' linear predictors by about 1.
    """
    problem = descent.problem
    if not descent.loss.may_diverge or (penalty.alpha and not isinstance(penalty, Concave)):
        return ""
    tol = 1e-3 / problem.rows
    first = proposal = yield from descent.converge(penalty, tol, max_rounds)
    for left in reversed(range(_PATIENCE + 1)):
        short = problem.rows * proposal.length**2 < 0.25 or proposal.length < first.length / 4
        if short or descent.rounds >= max_rounds:
            return ""
        if left:
            yield from descent.attempt(proposal, sharp=True)
            proposal = descent.propose(penalty, tol)
            descent.show(proposal)
    step = np.abs(proposal.target - descent.theta)[1:] * np.sqrt(problem.variance)
    names = [problem.names[j] for j in np.flatnonzero(step > 0.05 * step.max())]
    return (
        f"Separation: {listing(names)} predict{'s' * (len(names) == 1)} the response perfectly in "
        "some rows, as in a level with no events, so coefficients grow without bound. Merge "
        'levels, drop the term, or set penalty = "lasso".'
    )

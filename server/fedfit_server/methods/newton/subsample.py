"""Starts the likelihood of a large table from a fit to some of its rows.

The optimum does not depend on the start or the curvature, so only gradients need every row.
"""

from dataclasses import replace

import numpy as np

from fedfit_common.penalties import Lasso
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods.newton.curvature import WorkingSet
from fedfit_server.methods.newton.descent import Descent

_ROWS_PER_COEFFICIENT = 1000
_FEWEST_ROWS = 20_000
_MAX_ROUNDS = 10


def start(descent: Descent) -> Dialogue[bool]:
    """Whether it moved the descent. It does not where the sample is unlike the table."""
    problem, family = descent.problem, descent.problem.family
    every = problem.rows // max(_ROWS_PER_COEFFICIENT * len(problem.free), _FEWEST_ROWS)
    by_row = not (family.scaled or family.timed or problem.clustered or problem.design_effect)
    if every < 4 or not by_row or problem.penalty or problem.guarded:
        return False
    small = replace(problem, rows=problem.rows // every, every=every)
    trial = Descent(small, descent.report)
    yield from trial.visit(trial.theta, family)
    if not _typical(trial):
        return False
    # One step short of its optimum is well within the sample's own error.
    tol = 30 * len(problem.free) / small.rows
    proposal = yield from trial.converge(Lasso(0), tol, _MAX_ROUNDS)
    if not proposal.settled(tol) or proposal.length > 0.5:
        return False
    descent.curvature = trial.curvature
    yield from descent.visit(proposal.target, family, sharp=True)
    return True


def _typical(trial: Descent) -> bool:
    """No rare level, extreme row or redundant column, which a sample would get wrong."""
    source, problem = trial.curvature, trial.problem
    if not isinstance(source, WorkingSet) or source.gram is None:
        return False
    if len(source.gram) < len(problem.free):
        return False
    alike = np.abs(source.gram.diagonal() - 1).max() < 0.1
    return bool(alike and np.linalg.eigvalsh(source.gram)[0] * problem.rows > 200)

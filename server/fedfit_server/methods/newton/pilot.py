"""A rough robust fit that finds the scale of the residuals, from which the settings follow."""

import copy
import math
from dataclasses import dataclass

from fedfit_common import families
from fedfit_common.families.width import Residuals
from fedfit_common.protocol.fitting import Gradient
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods import defaults
from fedfit_server.methods.newton.descent import Descent, Proposal


@dataclass(frozen=True)
class Pilot:
    descent: Descent
    proposal: Proposal
    """The step that the fit has yet to take."""
    residuals: Residuals


def locate(descent: Descent) -> Dialogue[Pilot]:
    """Alternate steps and scale estimates, from a descent that has visited `families.pilot`."""
    problem, guess = descent.problem, descent.problem.spread
    # A lasso's shrinkage would inflate the residuals.
    name = "scad" if problem.penalty in ("lasso", "mcp") else problem.penalty
    for left in reversed(range(30)):
        alpha = defaults.alpha(problem, descent.score2, problem.rows)
        proposal = descent.propose(defaults.penalty(problem, name, alpha, descent.weight), 1e-4)
        descent.show(proposal)
        scale, short = descent.scale, proposal.length < 0.3 * descent.scale
        steady = short and abs(math.log(scale / guess)) < 0.25
        # The first proposal may have had no columns to work with.
        if (steady and (proposal.complete or descent.rounds > 2)) or not left:
            break
        # Ask at the scale that the step should leave. A far wider one would single out the tails.
        trial = copy.copy(descent)
        if problem.family.scaled:
            trial.scale = guess = math.sqrt(max(scale**2 - proposal.length**2, (scale / 5) ** 2))
        trial.moved = proposal.length
        yield from trial.visit(
            proposal.target, families.pilot(problem.family, guess), goal=proposal.goal
        )
        if short or trial.scale < 1.5 * scale:
            descent = trial
        else:
            descent.radius = proposal.length / 3
    collapsed = problem.family.scaled and not (steady and scale > 1e3 * problem.resolution)
    residuals = Residuals(
        scale,
        problem.rows,
        defaults.size(problem, proposal.target),
        (yield from _share_off_fit(descent)) if collapsed else None,
        problem.spread,
        finest=1e2 * problem.resolution,
        penalised=problem.penalty is not None,
    )
    return Pilot(descent, proposal, residuals)


def _share_off_fit(descent: Descent) -> Dialogue[float]:
    """At a scale between the small residuals and the response's, the spread counts the others."""
    problem = descent.problem
    at = problem.point(descent.theta, descent.loss)
    between = math.sqrt(descent.scale * problem.spread)
    [sums] = yield [Gradient(center=problem.center, at=at, scale=between)]
    return float(sums["spread"]) / problem.rows

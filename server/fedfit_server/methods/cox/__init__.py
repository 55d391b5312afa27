"""Cox regression: `newton` on the partial likelihood.

    times       asks when the events are: exactly of own data, on a grid of served sites
    risk_sets   gives each question the totals of a baseline hazard that the sites share
    checks      adds the baseline hazard, concordance and the test of proportional hazards

With `strata(site())` every risk set lies within a site, and only the usual sums leave.
"""

from dataclasses import replace

from fedfit_common.errors import DataError, StudyError
from fedfit_server.federation.federation import Federation
from fedfit_server.methods import newton
from fedfit_server.methods.cox import times
from fedfit_server.methods.cox.checks import Checks
from fedfit_server.methods.cox.risk_sets import SharedRiskSets
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Estimate


def fit(federation: Federation, problem: Problem, notes: list[str]) -> list[Estimate]:
    if not problem.free.any():
        raise StudyError(
            "a Cox model needs a covariate that varies; for curves alone use `fedfit survival`"
        )
    if federation.opening_sums["events"] < 0.5:
        raise DataError("no row has an event, so there is no hazard to fit")
    grid = shared = None
    if problem.guarded and not problem.study.site_strata:
        grid = times.grid(federation, wide=True)
        shared = SharedRiskSets(federation, problem, grid.events())
        notes.append(grid.note + " With strata(site()) they are exact.")
    elif len(federation.links) > 1 and not problem.study.site_strata:
        rows, _, weights = times.histories(federation)
        shared = SharedRiskSets(federation, problem, rows.event_times(weights))
    checks = Checks(federation, problem, shared, grid)
    federation.relay = checks.relay
    [estimate] = newton.fit(federation, _roughly(problem) if grid else problem, notes)
    federation.relay = None
    return [estimate.model_copy(update={"survival": checks.finish(estimate)})]


def _roughly(problem: Problem) -> Problem:
    """A step of 0.03 standard errors may be the last: rounded times move a fit by more."""
    study = problem.study
    study = study.model_copy(update={"tol": study.tol or 1e-3 / problem.rows})
    return replace(problem, plan=problem.plan.model_copy(update={"study": study}))

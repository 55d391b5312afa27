"""The estimators of the two papers. docs/papers.md describes them.

anchor     the site whose rows shape the surrogate, and what it is asked alone
settings   threshold, bandwidths and alpha, for one site's rows or for all
one_shot   `local` and `average`
steps      one step of `csl`, or of `dhsqr`, `drel` and `dpqr`
iteration  repeats a step, and judges where it leads
"""

from dataclasses import replace
from typing import cast

from fedfit_common.errors import StudyError
from fedfit_common.families import Loss
from fedfit_common.structures import Structure
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Federation
from fedfit_server.methods import newton
from fedfit_server.methods.problem import Problem
from fedfit_server.methods.published import one_shot
from fedfit_server.methods.published.anchor import Anchor
from fedfit_server.methods.published.iteration import iterate
from fedfit_server.methods.published.settings import KERNEL_METHODS, Settings
from fedfit_server.results.result import Estimate


def check(study: Study, structure: Structure | None) -> None:
    """Refuse what the method's source does not define. Arrays show their `structure` only later."""
    method, family = f'method = "{study.method}"', study.families[0]
    if not family.scaled:
        raise StudyError(f'{method} is not defined for {study.kind} models; use "newton"')
    if study.covariance != "robust":
        raise StudyError(f"{method} gives no standard errors, so it takes no covariance")
    if study.max_rounds and study.method in ("local", "average"):
        raise StudyError(f"{method} does not iterate, so it takes no max_rounds")
    if study.penalty in ("scad", "mcp"):
        raise StudyError(f'{method} is not defined for {study.penalty}; use "lasso", or "newton"')
    if study.method not in KERNEL_METHODS:
        if study.bandwidth not in ("auto", 0):
            raise StudyError(f"{method} uses the exact check loss, so it takes no bandwidth")
        return
    if not family.kinked:
        raise StudyError(f'{method} needs loss = "quantile"; "csl" takes {study.kind} loss')
    if study.bandwidth == 0:
        raise StudyError(f"{method} estimates a density, so it needs a bandwidth above 0")
    if study.penalty == "nuclear" or (structure and study.penalty_for(structure) == "nuclear"):
        raise StudyError(f'{method} needs penalty = "lasso" or "none"; "csl" takes "nuclear"')


def fit(federation: Federation, problem: Problem, notes: list[str]) -> list[Estimate]:
    """Quantiles are fitted one after another."""
    study = problem.study
    check(study, problem.structure)
    anchor = Anchor(federation, problem)
    if study.method == "local":
        notes.append(f"Only the {anchor.rows:,} rows of site {anchor.name} were fitted.")
    elif study.method == "average":
        notes.append("This is the mean of the sites' own fits, not the fit of the pooled rows.")
    else:
        notes.append(f"Site {anchor.name} was the anchor.")
    estimates = [_estimate(anchor, settings) for settings in _first_settings(federation, problem)]
    if study.standard_errors or (study.standard_errors is None and problem.penalty is None):
        why = f'They come with the default method, "newton", and not with "{study.method}".'
        estimates = [estimate.model_copy(update={"no_inference": why}) for estimate in estimates]
    return estimates


def _first_settings(federation: Federation, problem: Problem) -> list[Settings]:
    """Cross-validation scores the pooled objective, which takes far fewer rounds than running
    the method for each fold and candidate."""
    study = problem.study
    settings = [Settings.first(problem, cast(Loss, family)) for family in study.families]
    if not problem.cross_validated:
        return settings
    pooled = study.model_copy(update={"max_rounds": None, "tol": None, "bandwidth": "auto"})
    plan = problem.plan.model_copy(update={"study": pooled})
    courses = newton.tune(federation, replace(problem, plan=plan), [])
    return [
        replace(each, tuned=course.alpha, tuning=course.tuning)
        for each, course in zip(settings, courses, strict=True)
    ]


def _estimate(anchor: Anchor, settings: Settings) -> Estimate:
    problem = settings.problem
    method = problem.study.method
    if method == "average":
        return one_shot.average(anchor, settings)
    # With nothing to shift by, csl's surrogate is the anchor's own objective.
    if method == "local" or (method == "csl" and anchor.rows == problem.rows):
        return one_shot.local(anchor, settings)
    return iterate(anchor, settings)

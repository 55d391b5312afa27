"""The default method: Newton steps on a surrogate of the pooled loss, to the pooled optimum.

    pilot      finds the residuals' scale, which sets the threshold or bandwidth
    course     takes one estimate, and its family's width, to the optimum; quantiles share rounds
    tuning     cross-validates alpha
    sandwich   adds standard errors

All four move a `descent`, which minimises a `surrogate` built from some `curvature`.
"""

import math

import numpy as np

from fedfit_common import families
from fedfit_common.errors import Rule, StudyError
from fedfit_common.labels import listing
from fedfit_server.federation.federation import Federation, both, together
from fedfit_server.methods.newton import dispersion, subsample, tuning
from fedfit_server.methods.newton.course import Course
from fedfit_server.methods.newton.curvature import WorkingSet
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.pilot import Pilot, locate
from fedfit_server.methods.newton.sandwich import Sandwich
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Estimate


def fit(federation: Federation, problem: Problem, notes: list[str]) -> list[Estimate]:
    sandwich = Sandwich(problem) if problem.study.wants_errors(problem.structure) else None
    courses = tune(federation, problem, notes)
    federation.phase = "fit"
    fits = together([course.run() for course in courses])
    federation.hold(both(fits, sandwich.prepare(courses[0].descent)) if sandwich else fits)
    estimates = [course.estimate() for course in courses]
    notes += dispersion.notes(estimates[0])
    if sandwich is None:
        return estimates

    federation.phase = "inference"
    with federation.expecting([Rule.EXPOSURE]) as refusals:
        outcomes = federation.hold(together([sandwich.infer(course) for course in courses]))
    if refusals:
        withheld = {"no_inference": f"they were refused ({refusals[0]})", "refused": True}
        return [estimate.model_copy(update=withheld) for estimate in estimates]
    return [
        estimate.model_copy(update={"no_inference" if isinstance(o, str) else "inference": o})
        for estimate, o in zip(estimates, outcomes, strict=True)
    ]


def tune(federation: Federation, problem: Problem, notes: list[str]) -> list[Course]:
    """A course for each quantile, with its threshold or bandwidth and its alpha chosen."""
    family = problem.family
    if family.width == 0 and problem.guarded:
        raise StudyError("bandwidth = 0 would single out rows, so it is only for your own data")
    if family.kinked and 1e6 * max(problem.spread, 1e-6) < family.width < math.inf:
        raise StudyError("bandwidth: it is over a million times the spread of the response")
    descent = Descent(problem, federation.report)
    pilot = _start(federation, descent)
    descent = descent if pilot is None else pilot.descent
    notes += redundant_columns(descent)
    courses = [Course(descent.fork(), pilot, family) for family in problem.study.families]
    federation.phase = "tuning"
    federation.hold(together([course.measure_tails() for course in courses]))
    if problem.cross_validated:
        federation.hold(together([course.begin() for course in courses]))
        federation.hold(together([tuning.cross_validate(course) for course in courses]))
        for course in courses:
            course.descent.rounds = 0
    notes += tuning.notes(problem)
    return courses


def _start(federation: Federation, descent: Descent) -> Pilot | None:
    """The first gradient and curvature; then a pilot fit, unless the study leaves nothing open
    and its loss is smooth enough to start on."""
    problem, family = descent.problem, descent.problem.family
    settled = problem.penalty is None or isinstance(problem.study.alpha, float)
    if settled and family.starts_at(problem.spread):
        if not federation.hold(subsample.start(descent)):
            federation.hold(descent.visit(descent.theta, family, sharp=family.timed))
        return None
    federation.hold(descent.visit(descent.theta, families.pilot(family, problem.spread)))
    federation.phase = "tuning"
    return federation.hold(locate(descent))


def redundant_columns(descent: Descent) -> list[str]:
    problem, source = descent.problem, descent.curvature
    if problem.penalty or not isinstance(source, WorkingSet) or source.columns is None:
        return []
    names = problem.names
    dropped = [names[j] for j in np.setdiff1d(problem.free[1:].nonzero()[0], source.columns)]
    if not dropped:
        return []
    return [f"Dropped as combinations of earlier columns (coefficient 0): {listing(dropped)}."]

"""The default method: Newton steps on a surrogate of the pooled loss, to the pooled optimum.

    pilot      finds the residuals' scale, which sets the threshold or bandwidth
    course     takes one estimate, and its family's width, to the optimum; quantiles share rounds
    tuning     cross-validates alpha
    sandwich   adds standard errors

All four move a `descent`, which minimises a `surrogate` built from some `curvature`.
Where a site refuses a question, `concessions` says what to ask in its place.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fedfit_common import families
from fedfit_common.errors import StudyError
from fedfit_common.labels import listing
from fedfit_server.federation.federation import ROW_RULES, Federation, both, together
from fedfit_server.methods.newton import dispersion, tuning
from fedfit_server.methods.newton.concessions import Concessions
from fedfit_server.methods.newton.course import Course
from fedfit_server.methods.newton.curvature import WorkingSet
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.pilot import Pilot, locate
from fedfit_server.methods.newton.sandwich import Sandwich
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Estimate


def fit(federation: Federation, problem: Problem, notes: list[str]) -> list[Estimate]:
    sandwich = Sandwich(problem) if problem.study.wants_errors(problem.structure) else None

    def stages(courses: list[Course]) -> None:
        if problem.cross_validated:
            _tune(federation, courses)
        federation.phase = "fit"
        fits = together([course.run() for course in courses])
        federation.hold(both(fits, sandwich.prepare(courses[0].descent)) if sandwich else fits)

    courses = _run(federation, problem, notes, stages)
    estimates = [course.estimate() for course in courses]
    notes += dispersion.notes(estimates[0])
    if sandwich is None:
        return estimates

    federation.phase = "inference"
    with federation.expecting(ROW_RULES) as refusals:
        outcomes = federation.hold(together([sandwich.infer(course) for course in courses]))
    if refusals:
        outcomes = [f"they would expose a row ({refusals[0]})"] * len(courses)
    return [
        estimate.model_copy(update={"no_inference" if isinstance(o, str) else "inference": o})
        for estimate, o in zip(estimates, outcomes, strict=True)
    ]


def tune(federation: Federation, problem: Problem, notes: list[str]) -> list[Course]:
    """A course for each quantile, with its threshold or bandwidth and its alpha chosen."""
    return _run(federation, problem, notes, partial(_tune, federation))


def _run(
    federation: Federation,
    problem: Problem,
    notes: list[str],
    stages: Callable[[list[Course]], None],
) -> list[Course]:
    """Take courses from the pilot through `stages`, and again more discreetly if a site refuses."""
    family = problem.family
    if family.width == 0 and problem.guarded:
        raise StudyError("bandwidth = 0 would single out rows, so it is only for your own data")
    if family.kinked and 1e6 * max(problem.spread, 1e-6) < family.width < math.inf:
        raise StudyError("bandwidth: it is over a million times the spread of the response")
    descent = Descent(problem, federation.report)
    pilot = _start(federation, descent)
    descent = descent if pilot is None else pilot.descent
    notes += redundant_columns(descent)
    concessions = Concessions()
    courses = [Course(descent.fork(), pilot, f, concessions) for f in problem.study.families]
    while True:
        rules = concessions.answers(courses[0].loss, courses[0].width.automatic, descent.scale)
        with federation.expecting(rules) as refusals:
            federation.phase = "tuning"
            federation.hold(together([course.measure_tails() for course in courses]))
            stages(courses)
        if not refusals:
            notes += concessions.notes() + tuning.notes(problem)
            return courses
        concessions = concessions.after(refusals[0])
        courses = [course.again(descent.fork(), concessions) for course in courses]


def _tune(federation: Federation, courses: list[Course]) -> None:
    federation.hold(together([course.begin() for course in courses]))
    federation.hold(together([tuning.cross_validate(course) for course in courses]))
    for course in courses:
        course.descent.rounds = 0


def _start(federation: Federation, descent: Descent) -> Pilot | None:
    """The first gradient and curvature; then a pilot fit, unless the study leaves nothing open
    and its loss is smooth enough to start on."""
    problem, family = descent.problem, descent.problem.family
    settled = problem.penalty is None or isinstance(problem.study.alpha, float)
    if settled and family.starts_at(problem.spread):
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

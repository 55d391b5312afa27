"""The default method: Newton steps on a surrogate of the pooled loss, to the pooled optimum.

    pilot      finds the residuals' scale, which sets the threshold or bandwidth
    course     takes one estimate, and its `width`, to the optimum; quantiles share rounds
    tuning     cross-validates alpha
    sandwich   adds standard errors

All four move a `descent`, which minimises a `surrogate` built from some `curvature`.
Where a site refuses a question, `concessions` says what to ask in its place.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedfit_common.errors import StudyError
from fedfit_common.labels import listing
from fedfit_server.federation.federation import ROW_RULES, Federation, together
from fedfit_server.methods.newton import tuning
from fedfit_server.methods.newton.concessions import Concessions
from fedfit_server.methods.newton.course import Course
from fedfit_server.methods.newton.curvature import WorkingSet
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.pilot import Pilot, locate, pilot_loss
from fedfit_server.methods.newton.sandwich import infer
from fedfit_server.methods.objective import given_width, loss_at
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Estimate


def fit(federation: Federation, problem: Problem, notes: list[str]) -> list[Estimate]:
    def stages(courses: list[Course]) -> None:
        _tune(federation, courses)
        federation.phase = "fit"
        federation.hold(together([course.finish() for course in courses]))

    courses = _run(federation, problem, notes, stages)
    estimates = [course.estimate() for course in courses]
    wanted = problem.study.standard_errors
    if not wanted and (wanted is not None or problem.penalty or len(problem.shape) != 1):
        return estimates

    federation.phase = "inference"
    with federation.expecting(ROW_RULES) as refusals:
        outcomes = federation.hold(together([infer(course) for course in courses]))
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
    if problem.study.bandwidth == 0 and problem.guarded:
        raise StudyError("bandwidth = 0 would single out rows, so it is only for your own data")
    descent = Descent(problem, federation.report)
    pilot = _start(federation, descent)
    descent = descent if pilot is None else pilot.descent
    notes += _redundant_columns(descent)
    concessions = Concessions()
    courses = [Course(descent.fork(), pilot, q, concessions) for q in problem.study.quantiles]
    while True:
        rules = concessions.answers(courses[0].loss, problem, descent.scale)
        with federation.expecting(rules) as refusals:
            stages(courses)
        if not refusals:
            notes += concessions.notes() + tuning.notes(problem)
            return courses
        concessions = concessions.after(refusals[0])
        courses = [course.again(descent.fork(), concessions) for course in courses]


def _tune(federation: Federation, courses: list[Course]) -> None:
    tuned = courses[0].problem.cross_validated
    federation.phase = "tuning" if tuned else "fit"
    federation.hold(together([course.begin() for course in courses]))
    if tuned:
        federation.hold(together([tuning.cross_validate(course) for course in courses]))
        for course in courses:
            course.descent.rounds = 0


def _start(federation: Federation, descent: Descent) -> Pilot | None:
    """The first gradient and curvature; then a pilot fit, unless the study leaves nothing open
    and its loss is smooth enough to start on."""
    problem, width = descent.problem, given_width(descent.problem)
    settled = problem.penalty is None or isinstance(problem.study.alpha, float)
    if settled and problem.study.loss != "quantile" and (width or 0) >= problem.spread / 2:
        federation.hold(descent.visit(descent.theta, loss_at(problem, 0.5, width or 0)))
        return None
    federation.hold(descent.visit(descent.theta, pilot_loss(problem.spread)))
    federation.phase = "tuning"
    return federation.hold(locate(descent))


def _redundant_columns(descent: Descent) -> list[str]:
    problem, source = descent.problem, descent.curvature
    if problem.penalty or not isinstance(source, WorkingSet) or source.columns is None:
        return []
    names = problem.plan.names(problem.shape)
    dropped = [names[j] for j in np.setdiff1d(problem.free[1:].nonzero()[0], source.columns)]
    if not dropped:
        return []
    advice = " There are more columns than rows: use a penalty." * (len(names) >= problem.rows)
    return [
        f"Dropped as combinations of earlier columns (coefficient 0): {listing(dropped)}.{advice}"
    ]

"""Sandwich covariance H⁻¹·S·H⁻¹/N of an unpenalised fit, from one more round."""

import numpy as np

from fedfit_common.families import Quantile
from fedfit_common.protocol.envelope import Question
from fedfit_common.protocol.fitting import Hessian, Scores
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods import defaults
from fedfit_server.methods.newton.course import Course, tolerance
from fedfit_server.methods.newton.curvature import WorkingSet
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.objective import penalty_at
from fedfit_server.results.result import Inference

_SPARE_ROWS = 5


def infer(course: Course) -> Dialogue[Inference | str]:
    """The covariance, or the reason why there is none."""
    problem, descent, theta = course.problem, course.descent, course.theta
    if course.reason:
        return "the fit did not converge"
    if problem.penalty == "nuclear":
        return "a low-rank fit has no selected columns to refit"
    if not isinstance(descent.curvature, WorkingSet) or descent.curvature.columns is None:
        return "the model has more columns than a Hessian from these sites may have"
    columns = theta[1:].nonzero()[0] if problem.penalty else descent.curvature.columns
    size, rows = len(columns) + int(problem.free[0]), problem.rows
    if not size or rows < size + max(size, _SPARE_ROWS):
        return f"{rows} rows are too few to estimate the variance of {size} coefficients"
    if min(course.quantile, 1 - course.quantile) * rows < _SPARE_ROWS:
        return f"{rows} rows leave fewer than {_SPARE_ROWS} beyond quantile {course.quantile:g}"
    if course.width.tied:
        return "the fit passes exactly through many rows, so the residuals have no density there"
    if problem.penalty:
        descent = descent.fork()
        descent.curvature = WorkingSet(problem, columns=columns)
        yield from descent.visit(theta, descent.loss)
        tol = tolerance(problem)
        refit = yield from descent.converge(penalty_at(problem, None, 0, 1), tol, 200)
        if refit.gap > tol:
            return "the refit on the selected columns did not converge"
        theta = refit.target
    return (yield from _sandwich(course, descent, theta))


def _sandwich(course: Course, descent: Descent, theta: np.ndarray) -> Dialogue[Inference | str]:
    problem, source, loss, rows = (
        course.problem,
        descent.curvature,
        descent.loss,
        course.problem.rows,
    )
    assert isinstance(source, WorkingSet) and source.columns is not None and source.gram is not None
    columns, gram = source.columns, source.gram
    at = kernel = problem.point(theta, loss)
    if isinstance(loss, Quantile) and course.pilot is not None:  # a density needs some smoothing
        least = defaults.bandwidth(course.pilot.scale, rows, course.pilot.size)
        smooth = Quantile(quantile=loss.quantile, bandwidth=max(loss.bandwidth, least))
        kernel = problem.point(theta, smooth)

    questions: dict[str, Question] = {}
    # If nearly all rows have full curvature, the Gram matrix serves; the difference between it
    # and a weighted Hessian would be the few others.
    if isinstance(loss, Quantile) or (1 - descent.weight) * rows > 20 * problem.guarded:
        questions["hessian"] = Hessian(center=problem.center, at=kernel, columns=columns)
    if problem.clustered or not isinstance(loss, Quantile):
        questions["scores"] = Scores(center=problem.center, at=at, columns=columns)
    answers = dict(zip(questions, (yield list(questions.values())), strict=True))
    sums = {name: problem.hessian(answer[name], rows, columns) for name, answer in answers.items()}

    free = slice(int(not problem.free[0]), None)
    bread = sums.get("hessian", descent.weight * gram)[free, free]
    # A quantile's score has nearly the same variance in every row. Smoothing lowers it but adds
    # some bias, so only half of the saving is claimed.
    variance = (descent.score2 + course.quantile * (1 - course.quantile)) / 2
    meat = sums.get("scores", variance * gram)[free, free]
    clusters = round(float(answers["scores"]["clusters"])) if "scores" in answers else rows
    if clusters <= len(bread):
        return f"{clusters} patients are too few for the variance of {len(bread)} coefficients"
    if np.linalg.eigvals(np.linalg.solve(gram[free, free], bread)).real.min() < 1e-8 * bread.max():
        return "too few rows lie near the fit to measure its curvature in every direction"
    # From theta to the user's units, where the intercept depends on the slopes.
    unit = problem.unit[columns]
    change = np.diag(np.append(1, 1 / unit))
    change[0, 1:] = -problem.center[columns] / unit
    half = change[free, free] @ np.linalg.inv(bread)
    correction = clusters / (clusters - 1) * (rows - 1) / (rows - len(bread))
    intercept, coef = problem.original(theta)
    return Inference(
        entries=np.append(0, columns + 1)[free],
        values=np.append(intercept, coef[columns])[free],
        covariance=half @ meat @ half.T * correction / rows,
        conditional=problem.penalty is not None,
        clusters=clusters if problem.clustered else None,
    )

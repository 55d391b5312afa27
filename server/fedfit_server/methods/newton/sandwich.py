"""The covariance H⁻¹·S·H⁻¹/N of an unpenalised fit, from one more round."""

from typing import cast

import numpy as np

from fedfit_common.labels import listing
from fedfit_common.penalties import Lasso
from fedfit_common.protocol import triangle
from fedfit_common.protocol.envelope import Question, Sums
from fedfit_common.protocol.fitting import STEPS, Errors, Hessian, Lattice, Scores
from fedfit_common.schema import Array
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods.newton import diagnostics, separation
from fedfit_server.methods.newton.course import Course, tolerance
from fedfit_server.methods.newton.curvature import WorkingSet
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.frame import MAX_COUNTED, Frame
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import INTERCEPT, Inference

_SPARE_ROWS = 5
# Of the rows or patients that a coefficient rests on:
_PLENTY = 50
_HANDFUL = 10
_ONE = 1.5
_MOST_ABSORBED = 0.9
"""A coefficient beyond it is one cluster's own, and its residuals show none of its variance."""


class Sandwich:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._frame: Frame | None = None

    def prepare(self, descent: Descent) -> Dialogue[None]:
        """Without a penalty the columns are known early, so this can share the fit's rounds."""
        if not self.problem.penalty and not self._frame and _has_gram(descent):
            self._frame = yield from _frame(descent)

    def infer(self, course: Course) -> Dialogue[Inference | str]:
        """The covariance, or the reason why there is none."""
        problem, descent, theta = self.problem, course.descent, course.theta
        if course.reason:
            return "the fit did not converge"
        if problem.penalty == "nuclear":
            return "a low-rank fit has no selected columns to refit"
        if not _has_gram(descent):
            return "the model has more columns than a Hessian from these sites may have"
        columns = self._frame.columns if self._frame else theta[1:].nonzero()[0]
        size, rows = len(columns) + int(problem.free[0]), problem.rows
        if not size or rows < size + max(size, _SPARE_ROWS):
            return f"{rows} rows are too few to estimate the variance of {size} coefficients"
        if rows < course.family.fewest_rows:
            return f"{rows} rows leave too few beyond quantile {course.family.level}"
        if course.width.tied:
            return "the fit passes exactly through many rows, so residuals have no density there"
        if self._frame:
            return (yield from _estimate(course, descent, self._frame, theta))
        descent, tol = descent.fork(), tolerance(problem)
        descent.curvature = WorkingSet(problem, columns=columns)
        yield from descent.visit(theta, descent.loss)
        if reason := (yield from separation.check(descent, Lasso(0), 200)):
            return f"the refit on the selected columns has no optimum. {reason.removesuffix('.')}"
        refit = yield from descent.converge(Lasso(0), tol, 200)
        if not refit.settled(tol):
            return "the refit on the selected columns did not converge"
        return (yield from _estimate(course, descent, (yield from _frame(descent)), refit.target))


def _has_gram(descent: Descent) -> bool:
    return isinstance(descent.curvature, WorkingSet) and descent.curvature.columns is not None


def _frame(descent: Descent) -> Dialogue[Frame]:
    source = cast(WorkingSet, descent.curvature)
    assert source.columns is not None and source.gram is not None
    frame = Frame(descent.problem, source.columns, source.gram)
    # A sample is taken only where every coefficient rests on plenty of rows.
    if descent.problem.study.covariance == "robust" and source.problem.every == 1:
        yield from frame.count()
    return frame


def _ask(course: Course, descent: Descent, frame: Frame, theta: Array) -> Dialogue[dict[str, Sums]]:
    problem, loss, columns = frame.problem, descent.loss, frame.columns
    center, at = problem.center, problem.point(theta, loss)
    questions: dict[str, Question] = {}
    # If nearly all rows have full curvature, the Gram matrix serves; the difference between it
    # and a weighted Hessian would be the few others.
    if loss.uneven or (1 - descent.weight) * problem.rows > 0.01:
        kernel = problem.point(theta, loss.kernel(course.residuals))
        questions["hessian"] = Hessian(center=center, at=kernel, columns=columns)
    plain = not problem.clustered and problem.design_effect is None
    if problem.study.covariance == "robust" and not (plain and loss.score_variance):
        crowded = not loss.scaled and _PLENTY * len(frame.entries) > problem.rows
        jackknife = len(frame.entries) <= MAX_COUNTED and (crowded or min(frame.counts) < _PLENTY)
        inverse = triangle.pack(frame.inverse()) if jackknife and not problem.clustered else None
        questions["scores"] = Scores(center=center, at=at, columns=columns, inverse=inverse)
    if loss.kinked and loss.width:
        questions["lattice"] = Lattice()
    if loss.measures:
        omit = ("absolute", "squared")
        questions["errors"] = Errors(center=center, at=at, held_out=False, omit=omit)
    return dict(zip(questions, (yield list(questions.values())), strict=True))


def _estimate(
    course: Course, descent: Descent, frame: Frame, theta: Array
) -> Dialogue[Inference | str]:
    answers = yield from _ask(course, descent, frame, theta)
    problem, loss, gram, counts = frame.problem, descent.loss, frame.gram, frame.counts
    rows, size, robust = problem.rows, len(gram), problem.study.covariance == "robust"
    bread = descent.weight * gram
    if "hessian" in answers:
        bread = frame.mean(answers["hessian"]["hessian"])
    if np.linalg.eigvals(np.linalg.solve(gram, bread)).real.min() < 1e-8 * bread.max():
        return "too few rows lie near the fit to measure its curvature in every direction"
    clusters = round(float(answers["scores"]["clusters"])) if "scores" in answers else rows
    unit = f"{problem.study.cluster_unit}s" if problem.clustered else "rows"
    if clusters <= (2 if problem.study.cluster else size):
        return f"{clusters} {unit} are too few for the variance of {size} coefficients"

    spare, each = loss.spare(rows, size), rows / clusters
    inflation = max(rows / spare, 1)
    information = loss.classical(bread, gram, descent.score2)
    covariance = classical = inflation * frame.covariance(np.linalg.inv(information))
    freedom = np.full(size, spare)
    if robust:
        # A quantile's score has nearly the same variance in every row. Smoothing lowers it but
        # adds some bias, so only half of the saving is claimed.
        meat = (descent.score2 + (loss.score_variance or 0)) / 2 * gram
        if "scores" in answers:
            meat = frame.mean(answers["scores"]["scores"])
        if problem.clustered:
            inflation *= clusters / (clusters - 1) * ((rows - 1) / rows if loss.scaled else 1)
        half = np.linalg.inv(bread)
        covariance = inflation * frame.covariance(half @ meat @ half)
        # A handful of rows can agree by chance, so they never claim less than the model would.
        few = (counts < _HANDFUL) | (size > MAX_COUNTED)
        floor = few * classical.diagonal()
        # Where a coefficient's own rows are more spread out than others, fewer of them tell.
        own = frame.variances(np.linalg.inv(gram)) / frame.variances(half)
        share = loss.kernel(course.residuals).informative(np.minimum(own, descent.weight))
        share = np.minimum(share * 2 * each / (1 + each), 1)  # for rows that correlate at 0.5
        left = counts - (np.minimum(counts, _PLENTY) * frame.absorbed if problem.clustered else 1)
        # A graded column's count may be low for a few extreme rows, which seldom meet the kernel.
        least = np.where(frame.levels, 1, np.clip(left * np.sqrt(share), 1, 3))
        freedom = np.maximum(left * share, least)
        plenty = clusters - 1 if problem.clustered else np.inf
        freedom = np.where(freedom < _PLENTY, np.minimum(freedom, plenty), plenty)
        if problem.clustered:
            shortfall = (1 - 1 / clusters) / (1 - frame.absorbed.clip(0, _MOST_ABSORBED))
            shortfall = np.maximum(shortfall, floor / np.maximum(covariance.diagonal(), 1e-300))
            freedom = _few_clusters(freedom, shortfall)
        else:
            covariance += np.diag(np.maximum(floor - covariance.diagonal(), 0))

    intercept, coef = problem.original(theta)
    keep = counts > np.where(frame.levels, max(loss.fewest_rows / each, _ONE), _ONE)
    keep &= frame.absorbed < _MOST_ABSORBED
    names = [INTERCEPT, *problem.names]
    if not keep.any():
        return f"every coefficient rests on too few {unit}"
    lone = listing(names[entry] for entry in frame.entries[~keep])
    step = _step(answers.get("lattice"), frame, theta)
    totals = {name: float(total) for name, total in answers.get("errors", {}).items()}
    statistics = loss.statistics(diagnostics.squares(descent, frame, theta) | totals, size)
    if problem.design_effect:  # a weighted loss is no likelihood
        statistics.pop("aic", None)
    return Inference(
        entries=frame.entries[keep],
        values=np.append(intercept, coef)[frame.entries[keep]],
        covariance=covariance[np.ix_(keep, keep)],
        conditional=problem.penalty is not None,
        clusters=clusters if problem.clustered and robust else None,
        freedom=np.minimum(freedom[keep], Inference.NORMAL),
        steps=step * frame.dummies[keep] if step else None,
        withheld=lone and f"{lone}, for resting on too few {unit}",
        statistics=statistics,
        inflation=diagnostics.inflation(frame, information),
    )


def _few_clusters(freedom: Array, shortfall: Array) -> Array:
    """Clustered errors stay the usual ones, as in R's vcovCL, though their variances fall short.

    These degrees of freedom make a 95% interval as wide as it would be with that made good.
    """
    from scipy import special  # slow to import

    reach = special.stdtrit(freedom, 0.975) * np.sqrt(shortfall)
    return np.where(shortfall > 1.01, special.stdtridf(0.975, np.minimum(reach, 1e30)), freedom)


def _step(lattice: Sums | None, frame: Frame, theta: Array) -> float:
    """How far apart the values are on which residuals pile up, if they do.

    Exact quantiles then lie on them, and so differ between groups by whole steps.
    """
    if lattice is None or not (steps := np.array(STEPS)[lattice["off"] < 0.5]).size:
        return 0
    graded, step = frame.entries[~frame.dummies], float(steps.max())
    smear = np.sqrt(theta[graded] ** 2 @ frame.problem.variance[graded - 1])
    return step if smear < step / 3 and step > frame.problem.spread / 100 else 0

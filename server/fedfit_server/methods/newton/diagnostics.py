"""What a fit's own sums tell of how well it fits, with no further question."""

import math

import numpy as np

from fedfit_common.schema import Array
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.frame import Frame


def squares(descent: Descent, frame: Frame, theta: Array) -> dict[str, float]:
    """For least squares, the `residual` and `explained` sums of squares at theta."""
    problem, entries = frame.problem, frame.entries
    step, slopes = (theta - descent.theta)[entries], theta[entries] * (entries > 0)
    residual = descent.score2 + step @ (2 * descent.gradient[entries] + frame.gram @ step)
    return {
        "rows": problem.rows,
        "intercept": problem.study.fit_intercept,
        "residual": problem.rows * max(float(residual), 0),
        "explained": problem.rows * float(slopes @ frame.gram @ slopes),
    }


def inflation(frame: Frame, information: Array) -> dict[str, float]:
    """Each term's variance inflation; for several columns, Fox and Monette's generalised one."""
    problem, slopes = frame.problem, frame.entries > 0
    terms = problem.plan.groups() or {name: [j] for j, name in enumerate(problem.names)}
    if len(terms) < 2 or not problem.study.fit_intercept:
        return {}
    covariance = np.linalg.inv(information)[np.ix_(slopes, slopes)]
    precision, place = np.linalg.inv(covariance), {j: i for i, j in enumerate(frame.columns)}
    factors = {}
    for term, columns in terms.items():
        if own := [place[j] for j in columns if j in place]:
            product = covariance[np.ix_(own, own)] @ precision[np.ix_(own, own)]
            factors[term] = math.exp(min(np.linalg.slogdet(product).logabsdet, 700))
    return factors

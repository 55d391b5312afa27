"""The loss and penalty that a study names."""

import math

from fedfit_common.families import Huber, Loss, Quantile, Squared
from fedfit_common.penalties import Lasso, Nuclear, Penalty, mcp, scad
from fedfit_server.methods.problem import Problem


def loss_at(problem: Problem, quantile: float, width: float) -> Loss:
    """The study's loss, with this threshold or bandwidth."""
    match problem.study.loss:
        case "huber":
            return Huber(threshold=width)
        case "quantile":
            return Quantile(quantile=quantile, bandwidth=width)
        case "squared":
            return Squared()


def given_width(problem: Problem) -> float | None:
    study = problem.study
    width = {"huber": study.threshold, "quantile": study.bandwidth, "squared": math.inf}[study.loss]
    return None if isinstance(width, str) else width


def penalty_at(problem: Problem, name: str | None, alpha: float, weight: float) -> Penalty:
    if name == "nuclear":
        return Nuclear(alpha, problem.shape)
    if name in ("scad", "mcp") and alpha:
        # Dividing by the curvature puts the knot in the coefficients' units.
        return (scad if name == "scad" else mcp)(alpha, 0.2 * alpha / weight)
    return Lasso(alpha if name else 0)

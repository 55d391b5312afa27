"""Settings that choose themselves from the data. docs/methods.md gives their sources."""

import math
from statistics import NormalDist

import numpy as np

from fedfit_common.penalties import Lasso, Nuclear, Penalty, mcp, scad
from fedfit_common.schema import Array
from fedfit_server.methods.problem import Problem

# E |Z|/(|Z| + s) for a standard normal Z, tabulated as log-odds against log(1/s).
_LOG_RATIOS = np.linspace(-30, 30, 241)
_SIZES = np.array([NormalDist().inv_cdf(0.5 + (i + 0.5) / 400) for i in range(200)])
_RATIOS = np.exp(_LOG_RATIOS)[:, None] * _SIZES
_LOG_ODDS = np.log((_RATIOS / (1 + _RATIOS)).sum(axis=1) / (1 / (1 + _RATIOS)).sum(axis=1))
_HALFWAY = math.exp(-np.interp(0, _LOG_ODDS, _LOG_RATIOS))


def probe(scale: float) -> float:
    """The `Gradient.scale` to ask with, given the latest guess of the residuals' scale."""
    return _HALFWAY * scale


def residual_scale(spread: float, asked: float) -> float:
    """From the mean `spread` at `Gradient.scale` = asked. The standard deviation if residuals are
    normal. Repeating with `probe` leads to an M-estimate that resists half the rows."""
    spread = min(max(spread, 1e-12), 1 - 1e-12)
    return asked * math.exp(np.interp(math.log(spread / (1 - spread)), _LOG_ODDS, _LOG_RATIOS))


def alpha(problem: Problem, score2: float, rows: int) -> float:
    """Just above the largest gradient that noise alone gives, for scores of this mean square."""
    variance = problem.variance[problem.free[1:]]
    score2 *= problem.design_effect or 1
    noise = math.sqrt(score2 * float(variance.mean() if len(variance) else 1) / rows)
    if problem.penalty == "nuclear":
        return noise * sum(map(math.sqrt, problem.structure.shape))
    return 1.1 * noise * math.sqrt(2 * math.log(20 * max(len(variance), 1)))


def penalty(problem: Problem, name: str | None, alpha: float, weight: float) -> Penalty:
    if name == "nuclear":
        return Nuclear(alpha, problem.structure.shape)
    if name in ("scad", "mcp") and alpha:
        # Dividing by the curvature puts the knot in the coefficients' units.
        return (scad if name == "scad" else mcp)(alpha, 0.2 * alpha / weight)
    return Lasso(alpha if name else 0)


def size(problem: Problem, theta: Array) -> int:
    """The number of coefficients that the data must pay for."""
    if problem.penalty == "nuclear":
        return sum(problem.structure.shape)
    return 1 + int(np.count_nonzero(theta[1:]))

"""Settings that choose themselves from the data. docs/methods.md gives their sources."""

import math
from statistics import NormalDist

import numpy as np

from fedfit_common.families import Huber
from fedfit_server.methods.problem import Problem

_TAIL_ROWS = 30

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


def threshold(scale: float, rows: int, size: int) -> float:
    """Huber's threshold. It grows with the rows, so the fit tends to the conditional mean.

    `size` is p + q for a low-rank matrix, else the number of coefficients in use.
    """
    return scale * max(0.5 * math.sqrt(rows / (max(size, 1) * math.log(rows + 1))), 1.345)


def tail_threshold(scale: float, rows: int) -> float:
    """The threshold that leaves about 30 normal residuals beyond it. A higher one gains nothing
    under light tails, and a gradient with one or two rows beyond it gives those rows away."""
    return scale * max(NormalDist().inv_cdf(max(1 - _TAIL_ROWS / 2 / rows, 0.5)), 1.345)


def tail_room(weight: float, threshold: float, rows: int) -> float:
    """The factor by which a threshold, in scales, can rise and still leave some 30 rows beyond it,
    given the mean curvature weight there. It is 1 unless the tails are clearly heavy."""
    beyond = rows * (1 - weight)
    normal = rows * (1 - float(Huber(threshold=threshold).curvature(_SIZES).mean()))
    if beyond < max(2 * normal, 4 * _TAIL_ROWS):
        return 1
    return math.pow(beyond / (2 * _TAIL_ROWS), 1 / 4)


def bandwidth(scale: float, rows: int, size: int) -> float:
    return scale * math.pow(min((size + math.log(rows + 1)) / rows, 1), 0.4)


def alpha(problem: Problem, score2: float, rows: int) -> float:
    """Just above the largest gradient that noise alone gives, for scores of this mean square."""
    variance = problem.variance[problem.free[1:]]
    noise = math.sqrt(score2 * float(variance.mean() if len(variance) else 1) / rows)
    if problem.penalty == "nuclear":
        return noise * sum(map(math.sqrt, problem.shape))
    return 1.1 * noise * math.sqrt(2 * math.log(20 * max(len(variance), 1)))

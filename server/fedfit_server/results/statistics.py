"""Intervals and tests, from an estimate's sandwich covariance.

They use Student's t with each coefficient's own degrees of freedom, which for large samples is
the normal distribution.
"""

import math
from typing import NamedTuple

import numpy as np

from fedfit_common.errors import StudyError
from fedfit_common.schema import Array
from fedfit_server.results.result import INTERCEPT, Estimate, Inference, Result

_FEW = 50


class Coefficient(NamedTuple):
    """After a sparse fit, the standard error and all that follows it belong to `refit`."""

    term: str
    estimate: float
    refit: float | None = None
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    lower: float | None = None
    upper: float | None = None

    def ratios(self) -> dict[str, float | None]:
        """Of odds or rates, where coefficients are on a log scale."""
        centre = self.estimate if self.refit is None else self.refit
        logs = {"ratio": centre, "ratio_lower": self.lower, "ratio_upper": self.upper}
        return {key: None if v is None else math.exp(min(v, 700)) for key, v in logs.items()}


class JointTest(NamedTuple):
    """Wald's test that all of a term's coefficients are zero: chi-squared, or else F."""

    term: str
    statistic: float
    df: int
    p_value: float


def coefficients(result: Result, estimate: Estimate, level: float = 0.95) -> list[Coefficient]:
    """The intercept, if one was fitted, then every column."""
    if not 0 < level < 1:
        raise StudyError("level must be strictly between 0 and 1, such as 0.95")
    names = [f"`{name}`" if name == INTERCEPT else name for name in result.names]
    rows = list(
        map(
            Coefficient,
            [INTERCEPT, *names],
            [estimate.intercept, *estimate.coef.tolist()],
            strict=True,
        )
    )
    if inference := estimate.inference:
        from scipy import special  # slow to import, and predictions do without it

        errors, freedom = _std_errors(inference), _freedom(inference)
        reaches = special.stdtrit(freedom, (1 + level) / 2) * errors
        statistics = inference.values / np.where(errors > 0, errors, np.inf)
        p_values = 2 * special.stdtr(freedom, -np.abs(statistics))
        lower, upper = inference.values - reaches, inference.values + reaches
        if (steps := inference.steps) is not None:
            whole = steps > 0
            lower[whole] = np.floor(lower[whole] / steps[whole]) * steps[whole]
            upper[whole] = np.ceil(upper[whole] / steps[whole]) * steps[whole] + 0.0
        table = np.column_stack([inference.values, errors, statistics, p_values, lower, upper])
        for entry, (value, error, statistic, p_value, low, high) in zip(
            inference.entries, table.tolist(), strict=True
        ):
            rows[entry] = rows[entry]._replace(
                refit=value if inference.conditional else None,
                std_error=error,
                statistic=statistic if error else None,
                p_value=p_value if error else None,
                lower=low,
                upper=high,
            )
    return rows if result.plan.study.fit_intercept else rows[1:]


def joint_tests(result: Result, estimate: Estimate) -> list[JointTest]:
    """One for each formula term, on those of its columns that have a standard error."""
    inference = estimate.inference
    if inference is None:
        return []
    from scipy import special

    errors, freedom = _std_errors(inference), _freedom(inference)
    tests = []
    for term, columns in result.plan.groups().items():
        used = np.isin(inference.entries - 1, columns) & (errors > 0)
        if not 0 < used.sum() < (inference.clusters or math.inf):  # or their covariance is singular
            continue
        # In standard errors, so that the rank does not depend on the columns' units.
        z = inference.values[used] / errors[used]
        correlation = inference.covariance[np.ix_(used, used)] / errors[used] / errors[used, None]
        solved, _, rank, _ = np.linalg.lstsq(correlation, z, rcond=1e-12)
        statistic, df = float(z @ solved), int(rank)
        if is_normal(inference):
            p_value = special.chdtrc(df, statistic)
        else:
            clusters = inference.clusters or Inference.NORMAL
            clusters = clusters if clusters < _FEW else Inference.NORMAL  # Hotelling's T², as an F
            statistic *= (clusters - df) / (clusters - 1) / df
            p_value = special.fdtrc(df, min(freedom[used].min(), clusters - df), statistic)
        tests.append(JointTest(term, statistic, df, float(p_value)))
    return tests


def _std_errors(inference: Inference) -> np.ndarray:
    return np.asarray(np.sqrt(np.maximum(inference.covariance.diagonal(), 0)))


def is_normal(inference: Inference) -> bool:
    return bool(np.isinf(_freedom(inference)).all())


def _freedom(inference: Inference) -> Array:
    freedom = inference.freedom
    if freedom is None:  # a model of format 1
        clusters = inference.clusters or Inference.NORMAL + 1
        freedom = np.full(len(inference.values), max(clusters - 1.0, 1))
    return np.where(freedom < Inference.NORMAL, freedom, np.inf)

"""Intervals and tests, from an estimate's sandwich covariance.

They use the normal distribution or, where errors are clustered, Student's t with one degree of
freedom fewer than there are patients.
"""

import math
from typing import NamedTuple

import numpy as np

from fedfit_common.errors import StudyError
from fedfit_server.results.result import Estimate, Inference, Result

INTERCEPT = "Intercept"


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


class JointTest(NamedTuple):
    """Wald's test that all of a term's coefficients are zero: chi-squared, or F if clustered."""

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

        freedom = _freedom(inference)
        reach = float(special.stdtrit(freedom, (1 + level) / 2))
        errors = _std_errors(inference).tolist()
        for entry, value, error in zip(
            inference.entries, inference.values.tolist(), errors, strict=True
        ):
            rows[entry] = rows[entry]._replace(
                refit=value if inference.conditional else None,
                std_error=error,
                statistic=value / error if error else None,
                p_value=2 * float(special.stdtr(freedom, -abs(value / error))) if error else None,
                lower=value - reach * error,
                upper=value + reach * error,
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
        if not used.any():
            continue
        # In standard errors, so that the rank does not depend on the columns' units.
        z = inference.values[used] / errors[used]
        correlation = inference.covariance[np.ix_(used, used)] / errors[used] / errors[used, None]
        solved, _, rank, _ = np.linalg.lstsq(correlation, z, rcond=1e-12)
        statistic, df = float(z @ solved), int(rank)
        if inference.clusters is None:
            p_value = special.chdtrc(df, statistic)
        else:
            statistic /= df
            p_value = special.fdtrc(df, freedom, statistic)
        tests.append(JointTest(term, statistic, df, float(p_value)))
    return tests


def _std_errors(inference: Inference) -> np.ndarray:
    return np.asarray(np.sqrt(np.maximum(inference.covariance.diagonal(), 0)))


def _freedom(inference: Inference) -> float:
    return math.inf if inference.clusters is None else max(inference.clusters - 1, 1)

"""A fitted model applied to new data."""

import numpy as np

from fedfit_common.errors import DataError
from fedfit_common.schema import Array
from fedfit_server.results.result import Result


def from_design(result: Result, x: Array) -> Array:
    """x holds one vector or matrix for each row. A list of quantiles gives a column for each.

    Quantiles are fitted apart, so their lines cross somewhere. Sorting each row's predictions
    undoes that, and never takes them further from the true quantiles.
    """
    if x.shape[1:] != result.shape:
        raise DataError(f"X has shape {x.shape}, but the model needs rows of shape {result.shape}")
    study, estimates = result.plan.study, result.estimates
    fitted = x.reshape(len(x), len(result.names)) @ np.transpose([e.coef for e in estimates])
    fitted = result.plan.unscale(fitted + [e.intercept for e in estimates])
    if not isinstance(study.quantile, tuple):
        return fitted[:, 0]
    return np.sort(fitted, axis=1)[:, np.argsort(np.argsort(study.quantile))]

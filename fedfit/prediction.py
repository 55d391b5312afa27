"""A fitted model applied to new data."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fedfit import sources
from fedfit_client.data.arrays import Arrays
from fedfit_common.errors import DataError
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.results.export import csv_text
from fedfit_server.results.result import Result


@dataclass(frozen=True)
class Predictions:
    values: Array
    """Of shape (n,), or (n, k) for a list of quantiles. NaN where an input is missing."""
    quantiles: tuple[float, ...]
    keys: dict[str, list[str]]
    """What names each observation of a [matrix] study."""

    @property
    def gaps(self) -> int:
        return int(np.isnan(self.values).sum()) // len(self.quantiles)

    def columns(self) -> dict[str, Any]:
        if self.values.ndim == 1:
            return self.keys | {"prediction": self.values}
        names = [f"prediction @ {quantile}" for quantile in self.quantiles]
        return self.keys | dict(zip(names, self.values.T, strict=True))

    def to_csv(self) -> str:
        values = self.values.reshape(len(self.values), -1).T
        cells = np.where(np.isnan(values), np.array(None), values).tolist()
        return csv_text(chain([self.columns()], zip(*self.keys.values(), *cells, strict=True)))


def predict(result: Result, data: Any, site: str | None = None) -> Predictions:
    """`data` is a path, a data frame, or an array X."""
    plan, site = result.plan, None if site is None else str(site)
    keys: dict[str, list[str]] = {}
    offsets = None
    is_array = isinstance(data, np.ndarray | list)
    if is_array and plan.study.has_model:
        raise DataError("the model finds its columns by name, so it needs a file or a data frame")
    dataset = Arrays(np.asarray(data, np.float64), None) if is_array else sources.read(data)
    if isinstance(dataset, Arrays) and not plan.study.has_model:
        x = dataset.x
    else:
        rows = dataset.new_rows(plan if plan.study.has_model else _by_name(result), site)
        x, keys, offsets = rows.x.reshape(len(rows.x), *result.shape), rows.keys, rows.offsets
    return Predictions(from_design(result, x, offsets), plan.study.quantiles, keys)


def _by_name(result: Result) -> Plan:
    """An estimator's model finds its columns in a table as a formula would."""
    return Plan(study=Study(formula="_response ~ ."), rest=tuple(result.names))


def from_design(result: Result, x: Array, offsets: Array | None = None) -> Array:
    """x holds one vector or matrix for each row. A list of quantiles gives a column for each.

    Quantiles are fitted apart, so their lines cross somewhere. Sorting each row's predictions
    undoes that, and never takes them further from the true quantiles.
    """
    if x.shape[1:] != result.shape:
        needed = ", ".join(map(str, result.shape))
        raise DataError(f"X has shape {x.shape}, but the model needs (n, {needed})")
    study, estimates = result.plan.study, result.estimates
    fitted = x.reshape(len(x), len(result.names)) @ np.transpose([e.coef for e in estimates])
    fitted += [e.intercept for e in estimates]
    if offsets is not None:
        fitted += offsets[:, None]
    fitted = result.plan.unscale(result.family.mean(fitted))
    if not isinstance(study.quantile, tuple):
        return fitted[:, 0]
    return np.sort(fitted, axis=1)[:, np.argsort(np.argsort(study.quantile))]

"""A fitted model applied to new data."""

import warnings
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fedfit import sources
from fedfit_client.data.arrays import Arrays
from fedfit_client.data.dataset import NewRows
from fedfit_common.errors import DataError, StudyError
from fedfit_common.labels import listing
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.results.export import csv_text
from fedfit_server.results.result import Result


class PredictionWarning(UserWarning):
    """Some rows lie outside what the model was fitted on."""


@dataclass(frozen=True)
class Predictions:
    values: Array
    """Of shape (n,), or (n, k) for a list of quantiles or times. NaN where the model cannot say."""
    names: list[str]
    """Of its k columns."""
    keys: dict[str, list[str]]
    """What names each observation of a [matrix] study."""
    gaps: int
    """How many rows lack an input."""

    def columns(self) -> dict[str, Any]:
        if self.values.ndim == 1:
            return self.keys | {"prediction": self.values}
        return self.keys | dict(zip(self.names, self.values.T, strict=True))

    def to_csv(self) -> str:
        values = self.values.reshape(len(self.values), -1).T
        cells = np.where(np.isnan(values), np.array(None), values).tolist()
        return csv_text(chain([self.columns()], zip(*self.keys.values(), *cells, strict=True)))


def predict(result: Result, data: Any, site: str | None = None, times: Any = None) -> Predictions:
    """`data` is a path, a data frame, or an array X. With `times`, it predicts survival."""
    plan, site = result.plan, None if site is None else str(site)
    is_array = isinstance(data, np.ndarray | list)
    if is_array and plan.study.has_model:
        raise DataError("the model finds its columns by name, so it needs a file or a data frame")
    dataset = Arrays(np.asarray(data, np.float64), None) if is_array else sources.read(data)
    if isinstance(dataset, Arrays) and not plan.study.has_model:
        rows = NewRows(x := dataset.x, {})
    else:
        rows = dataset.new_rows(plan if plan.study.has_model else _by_name(result), site)
        x = rows.x.reshape(len(rows.x), *result.shape)
    values, cautions = from_design(result, x, rows.offsets), list(rows.warnings)
    gaps = int(np.isnan(values).sum()) // len(plan.study.quantiles)
    if empty := result.empty_cells:
        for term, inside in empty.rows_in(plan.terms(), plan.study.absorbs_constant, x):
            values[inside] = np.nan
            if count := inside.sum():
                cautions.append(
                    f"No prediction for {count:,} of the rows: the model was fitted on no row "
                    f"with their combination of {term}."
                )
    for caution in cautions:
        warnings.warn(caution, PredictionWarning, skip_file_prefixes=(f"{Path(__file__).parent}/",))
    if times is not None:
        values = survival(result, values, _strata(result, rows, site), times)
        return Predictions(values, [f"survival @ {t:g}" for t in np.ravel(times)], rows.keys, gaps)
    return Predictions(values, [f"prediction @ {q}" for q in plan.study.quantiles], rows.keys, gaps)


def survival(result: Result, risk: Array, strata: Array, times: Any) -> Array:
    """For each relative hazard and each time, the chance of having had no event by then."""
    estimate, when = result.estimates[0], np.ravel(np.asarray(times, np.float64))
    if estimate.survival is None:
        raise StudyError("only a Cox model predicts survival at given times")
    if (baseline := estimate.survival.baseline) is None:
        cause = "with strata(site()), served sites keep their baseline hazards to themselves"
        cause = cause if estimate.converged else "the fit did not converge"
        raise StudyError(f"this model predicts relative hazards only: {cause}")
    if not (when >= 0).all():
        raise DataError("times must be numbers from 0 up")
    codes, places = np.unique(strata, return_inverse=True)
    hazards = np.array([baseline.at(code, when) for code in codes]).reshape(len(codes), len(when))
    return np.asarray(np.exp(-hazards[places] * risk[:, None]))


def _strata(result: Result, rows: NewRows, site: str | None) -> Array:
    """As the baseline hazard counts them."""
    strata = np.zeros(len(rows.x)) if rows.strata is None else rows.strata
    if result.guarded or not result.plan.study.site_strata:
        return strata
    if site is None or site not in result.sites:
        raise DataError(f"each site has its own baseline: name one of {listing(result.sites)}")
    return strata * len(result.sites) + result.sites.index(site)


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

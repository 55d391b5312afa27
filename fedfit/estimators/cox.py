"""Cox regression as an estimator."""

from dataclasses import dataclass, replace
from typing import Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fedfit import prediction
from fedfit.estimators import arrays
from fedfit.estimators.base import Estimator, Weighting
from fedfit_common.errors import DataError
from fedfit_common.schema import Array
from fedfit_common.survival.concordance import concordance
from fedfit_common.survival.follow_up import FollowUp, RiskIndex


@dataclass(repr=False, eq=False, kw_only=True)
class CoxRegressor(Estimator):
    """Minimises the mean negative log partial likelihood + alpha·penalty, with Efron's ties.

    y has the columns time and status, or start, stop and status. `predict` gives the hazard
    relative to that of a row of means. The rest is as in `HuberRegressor`.
    """

    _fixed = {"family": "cox"}

    def fit(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sites: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        **weighting: Unpack[Weighting],
    ) -> Self:
        """There is one baseline hazard for all sites, or one for each label in `strata`."""
        times, status = _follow_up(y)
        self.strata_ = None if strata is None else pd.Index(pd.unique(np.ravel(strata))).dropna()
        x, status = self._validated(X, status)
        codes = self._codes(strata, len(x))
        data = arrays.split(
            x, np.column_stack([times, codes, status]), sites, self._weights(weighting)
        )
        return self._fit(
            {
                name: replace(part, y=part.y[:, -1], follow_up=part.y[:, :-1])
                for name, part in data.items()
                if part.y is not None
            }
        )

    def _codes(self, strata: ArrayLike | None, rows: int) -> Array:
        if self.strata_ is None and strata is None:
            return np.zeros(rows)
        if self.strata_ is None or strata is None:
            raise DataError("give strata= just if the model was fitted with them")
        codes = self.strata_.get_indexer(pd.Index(np.ravel(strata)))
        if len(codes) != rows or codes.min() < 0:
            raise DataError(f"strata needs one of the model's labels for each of {rows} rows")
        return np.asarray(codes, np.float64)

    def predict(self, X: ArrayLike) -> Array:
        x = self._rows(X)
        return prediction.from_design(self.model_.result, x)

    def predict_survival(
        self, X: ArrayLike, times: ArrayLike, strata: ArrayLike | None = None
    ) -> Array:
        """Of shape (n, len(times)): the chance of no event by then. NaN beyond the follow-up."""
        risk = self.predict(X)
        return prediction.survival(self.model_.result, risk, self._codes(strata, len(risk)), times)

    def score(self, X: ArrayLike, y: ArrayLike, strata: ArrayLike | None = None) -> float:
        """Harrell's concordance, among all rows or within `strata`."""
        (times, status), risk = _follow_up(y), self.predict(X)
        if len(status) != len(risk):
            raise DataError(f"y has {len(status)} rows, but X has {len(risk)}")
        codes = np.zeros(len(risk)) if strata is None else self._codes(strata, len(risk))
        rows = FollowUp.of(times, codes, status)
        concordant, pairs = concordance(rows, RiskIndex(rows, rows.event_times()), np.log(risk))
        return concordant / pairs if pairs else np.nan

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags


def _follow_up(y: ArrayLike) -> tuple[Array, Array]:
    """The times, and a status of 0 or 1. As in R, 1 and 2 stand for those."""
    table = np.asarray(y, np.float64)
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise DataError("y needs the columns time and status, or start, stop and status")
    status = table[:, -1] - (table[:, -1].max(initial=0) == 2)
    if ((status != 0) & (status != 1)).any():
        raise DataError("y's last column is the status: 1 for an event, and 0 for censoring")
    return table[:, :-1], status

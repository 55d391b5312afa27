"""What the estimators share. They differ only in their settings."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fedfit.estimators import arrays
from fedfit.local import federate
from fedfit.model import Model
from fedfit.prediction import from_design
from fedfit_client.data.arrays import Arrays
from fedfit_common.errors import DataError, StudyError
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study
from fedfit_common.study.options import Method, PenaltyName
from fedfit_server.analyses.fit import fit
from fedfit_server.results.summary import Summary

Alpha = float | Literal["auto", "cv"]


class Weighting(TypedDict, total=False):
    """scikit-learn takes a parameter named in `fit` to promise that a weight counts repeats of a
    row. Sampling weights do not: ten times the weights are not ten times the evidence."""

    sample_weight: ArrayLike | None


@dataclass(repr=False, eq=False, kw_only=True)
class Estimator(BaseEstimator):  # type: ignore[misc]
    _fixed: ClassVar[dict[str, str]] = {}
    """The study's settings that are not parameters."""
    _matrices: ClassVar[bool] = False
    __metadata_request__fit = {"sample_weight": None}
    alphas: ClassVar[None] = None
    """Its presence tells scikit-learn's checks that alpha chooses itself and is not to be set."""

    penalty: PenaltyName | None = None
    alpha: Alpha = "auto"
    method: Method = "newton"
    max_rounds: int | None = None
    tol: float | None = None
    fit_intercept: bool = True
    standardize: bool = True
    standard_errors: bool | None = None
    covariance: Literal["robust", "model"] = "robust"
    cluster: Literal["site"] | None = None
    seed: int = 0

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *labels: ArrayLike,
        sites: ArrayLike | None = None,
        **weighting: Unpack[Weighting],
    ) -> Self:
        """`sites` gives each row's site; without it the rows are pooled. `sample_weight` gives
        sampling weights.

        X is not copied if it holds float64 and each site's rows lie together.
        """
        if labels:  # scikit-learn's third argument is the weights
            [sites] = labels
            if infer_dtype(np.ravel(sites)) != "string":
                raise StudyError(
                    "the third argument could be weights or site labels. Give labels as "
                    "sites=..., and weights as sample_weight=..."
                )
        x, response = self._validated(X, y)
        return self._fit(arrays.split(x, self._numbers(response), sites, self._weights(weighting)))

    def _weights(self, weighting: Weighting) -> ArrayLike | None:
        if unknown := weighting.keys() - {"sample_weight"}:
            raise TypeError(f"fit() got an unexpected keyword argument {unknown.pop()!r}")
        if (weights := weighting.get("sample_weight")) is not None and self.method != "newton":
            raise StudyError('sample_weight needs method = "newton"')
        return weights

    def _validated(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, np.ndarray]:
        arrays.require_numbers(X)
        # Sites find NaN in the sums that they need anyway, which saves a pass over X.
        x, response = validate_data(
            self, X, y, dtype=np.float64, ensure_all_finite=False, allow_nd=self._matrices
        )
        if self._matrices and (x.ndim != 3 or not x.size):
            raise DataError(f"X must have shape (observations, p, q), not {x.shape}")
        return x, response

    def _fit(self, data: dict[str, Arrays]) -> Self:
        study, names = Study.parse(self._settings()), tuple(getattr(self, "feature_names_in_", ()))
        try:
            model = self.model_ = Model(fit(federate(study, data), study, names))
        except DataError:
            arrays.require_finite(data, names)
            raise
        self.coef_, self.intercept_ = model.coef, model.intercept
        self.converged_, self.n_rounds_ = model.converged, model.n_rounds
        self.alpha_, self.rank_ = model.alpha, model.rank
        self.threshold_, self.bandwidth_ = model.threshold, model.bandwidth
        return self

    def _settings(self) -> dict[str, Any]:
        settings = {key: _plain(value) for key, value in self.get_params().items()}
        if self.penalty is None and settings["alpha"] == type(self).alpha:
            del settings["alpha"]
        return self._fixed | settings

    def _numbers(self, response: np.ndarray) -> Array:
        return response.astype(np.float64, copy=False)

    def _rows(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        x: Array = validate_data(self, X, dtype=np.float64, reset=False, allow_nd=self._matrices)
        return x

    def summary(self, level: float = 0.95) -> Summary:
        check_is_fitted(self)
        return self.model_.summary(level)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = not self._matrices
        tags.input_tags.three_d_array = self._matrices
        return tags


@dataclass(repr=False, eq=False, kw_only=True)
class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> Array:
        """Of shape (n,); or (n, k) for a list of k quantiles, which never cross."""
        x = self._rows(X)
        return from_design(self.model_.result, x)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², as for any regressor. For a list of quantiles, their mean D² of the check loss."""
        check_is_fitted(self)
        quantiles = self.model_.result.plan.study.quantile
        if not isinstance(quantiles, tuple):
            return float(super().score(X, y, sample_weight))
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=quantile)
            for column, quantile in zip(self.predict(X).T, quantiles, strict=True)
        ]
        return float(np.mean(scores))


def _plain(value: Any) -> Any:
    """Search grids are often NumPy arrays."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

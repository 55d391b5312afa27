"""Estimators of losses. As dataclasses they get the plain __init__ that scikit-learn expects."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from fedfit.estimators.base import Alpha, Regressor
from fedfit_common.study.options import PenaltyName

type Auto = float | Literal["auto"]


@dataclass(repr=False, eq=False)
class HuberRegressor(Regressor):
    """Minimises mean Huber loss + alpha·penalty, for X of shape (n, d).

    threshold: where the loss turns from square to straight, in y's units. "auto" aims at the
        conditional mean or, with a penalty, at prediction.
    penalty: None, "lasso", "scad" or "mcp". The intercept is never penalised.
    alpha: the penalty's weight; "auto" sets it from the data and "cv" by cross-validation.
    method: "newton", or a published method such as "csl", "average" or "local".
    max_rounds, tol: the most fitting rounds, and the relative gap at which to stop.
    standardize: penalise the coefficients of standardised columns. Results are in X's units.
    standard_errors: by default only without a penalty. With one, they are those of a refit.
    covariance: "robust", the sandwich; or "model", the classical one.
    seed: of the cross-validation folds.

    After `fit`: coef_, intercept_, converged_, n_rounds_, threshold_, alpha_, and model_, a
    `fedfit.Model` to plot, report or save.
    """

    _fixed = {"loss": "huber"}

    threshold: Auto = "auto"


@dataclass(repr=False, eq=False)
class QuantileRegressor(Regressor):
    """Minimises mean smoothed check loss + alpha·penalty, for X of shape (n, d).

    quantile: strictly between 0 and 1. A list of k gives coef_ of shape (k, d), and k of each
        other fitted value.
    bandwidth: of the smoothing kernel, in y's units. 0 is the exact check loss.
    method: "newton", or a published method such as "dhsqr", "drel" or "dpqr".

    The rest is as in `HuberRegressor`, with bandwidth_ in place of threshold_.
    """

    _fixed = {"loss": "quantile"}

    quantile: float | Sequence[float] = 0.5
    _: KW_ONLY
    bandwidth: Auto = "auto"


@dataclass(repr=False, eq=False)
class MatrixRegressor(Regressor):
    """Minimises mean loss(y − ⟨X, coef⟩) + alpha·‖coef‖_*, for X of shape (n, p, q).

    loss: "huber", "squared" or "quantile".
    family: a likelihood such as "binomial", in place of the loss. `predict` then gives the mean.
    penalty: "nuclear", which gives a low rank; or any that the vector estimators take.
    standardize: each column of the matrices is scaled as a whole, which keeps the rank.

    The rest is as in `HuberRegressor` and `QuantileRegressor`. coef_ has shape (p, q), and
    rank_ is its rank.
    """

    _matrices = True

    loss: Literal["huber", "squared", "quantile"] = "huber"
    _: KW_ONLY
    family: str | None = None
    threshold: Auto = "auto"
    quantile: float | Sequence[float] = 0.5
    bandwidth: Auto = "auto"
    penalty: PenaltyName | None = "nuclear"
    alpha: Alpha = "cv"

    def _settings(self) -> dict[str, Any]:
        replaced = self.family and self.loss == type(self).loss
        return super()._settings() | ({"loss": None} if replaced else {})

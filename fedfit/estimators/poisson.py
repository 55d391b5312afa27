"""Poisson regression as an estimator."""

from dataclasses import dataclass

from sklearn.utils import Tags

from fedfit.estimators.base import Regressor


@dataclass(repr=False, eq=False, kw_only=True)
class PoissonRegressor(Regressor):
    """Minimises half the mean Poisson deviance + alpha·penalty, for X of shape (n, d).

    `predict` gives the expected count. For rates, use `fedfit.fit` with an offset in the formula.
    The rest is as in `HuberRegressor`.
    """

    _fixed = {"family": "poisson"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

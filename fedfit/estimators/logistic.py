"""Logistic regression as a classifier."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from fedfit.estimators.base import Estimator
from fedfit_client.data.arrays import Arrays
from fedfit_common.errors import DataError
from fedfit_common.schema import Array


@dataclass(repr=False, eq=False, kw_only=True)
class LogisticClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Minimises mean log loss + alpha·penalty, for X of shape (n, d) and two classes.

    coef_ has shape (d,), and is for the log odds of classes_[1]. There is no penalty unless
    `penalty` names one. The rest is as in `HuberRegressor`.
    """

    _fixed = {"family": "binomial"}

    def _numbers(self, response: np.ndarray) -> Array:
        self.classes_ = np.unique(response)
        check_classification_targets(self.classes_[:3])
        if len(self.classes_) != 2:
            found = "1 class" if len(self.classes_) == 1 else f"{len(self.classes_)} classes"
            raise DataError(f"Only binary classification is supported. y has {found}")
        return np.asarray(response == self.classes_[1], np.float64)

    def _fit(self, data: dict[str, Arrays]) -> Self:
        weighted = [
            p.y[p.weights > 0] for p in data.values() if p.y is not None and p.weights is not None
        ]
        if weighted and not np.ptp(np.concatenate(weighted)):
            raise DataError("sample_weight leaves only 1 class")
        return super()._fit(data)

    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds of classes_[1]."""
        return np.asarray(self._rows(X) @ self.coef_ + self.intercept_)

    def predict_proba(self, X: ArrayLike) -> Array:
        odds = self.decision_function(X)
        return self.model_.result.family.mean(np.column_stack([-odds, odds]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        second = self.decision_function(X) > 0
        return np.asarray(self.classes_[second.astype(int)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

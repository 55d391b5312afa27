"""The families whose loss is a negative log-likelihood of each row."""

import math
from abc import abstractmethod
from collections.abc import Mapping

from fedfit_common.families.base import Family
from fedfit_common.schema import Array


class Likelihood(Family):
    """Unless it says otherwise its link is canonical, so that a score is y less the mean."""

    key = "family"
    scaled = False
    uneven = measures = may_diverge = True

    @abstractmethod
    def saturated(self, y: Array) -> tuple[Array, Array]:
        """The least that `value` can be for each y, and the terms in y alone that it leaves out."""

    def score(self, y: Array, eta: Array) -> Array:
        return y - self.mean(eta)

    def errors(self, y: Array, eta: Array) -> dict[str, Array]:
        value, (least, constant) = self.value(y, eta, self.score(y, eta)), self.saturated(y)
        return {"deviance": 2 * (value - least), "nll": value + constant} | super().errors(y, eta)

    def size(self, score2: float, weight: float, scale: float) -> float:
        return max(score2 / weight, 1) / 2

    def spare(self, rows: int, size: int) -> float:
        return math.inf

    def classical(self, hessian: Array, gram: Array, score2: float) -> Array:
        return hessian

    def statistics(self, totals: Mapping[str, float], size: int) -> dict[str, float]:
        return {"deviance": totals["deviance"], "aic": 2 * totals["nll"] + 2 * size}

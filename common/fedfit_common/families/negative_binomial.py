"""Negative binomial regression, for counts that vary more than Poisson's."""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field

from fedfit_common.families.poisson import FARTHEST, Poisson
from fedfit_common.families.width import Residuals
from fedfit_common.schema import Array


class NegativeBinomial(Poisson):
    """A count of mean m has the variance m + dispersion·m². R's theta is 1/dispersion."""

    title = "Negative binomial"
    aim = "a count that varies more than Poisson's"
    dispersed = True
    integration = None

    kind: Literal["negative_binomial"] = "negative_binomial"  # type: ignore[assignment]
    dispersion: float = Field(1, ge=0)
    """A fit starts high. From Poisson's 0 it could stop at once, if it matches one huge count."""
    expected: bool = False
    """Whether its curvature is the expected one, as in R's standard errors."""

    @classmethod
    def own_keys(cls) -> list[str]:
        return []

    def at_dispersion(self, dispersion: float | None) -> Self:
        return self.model_copy(update={"dispersion": dispersion})

    def score(self, y: Array, eta: Array) -> Array:
        mean = self.mean(eta)
        return (y - mean) / (1 + self.dispersion * mean)

    def curvature(self, y: Array, eta: Array) -> Array:
        mean = self.mean(eta)
        excess = 1 + self.dispersion * mean
        return mean / excess * (1 if self.expected else (1 + self.dispersion * y) / excess)

    def value(self, y: Array, eta: Array, score: Array) -> Array:
        if not self.dispersion:
            return super().value(y, eta, score)
        logs = np.log1p(self.dispersion * self.mean(eta)) + np.maximum(eta - FARTHEST, 0)
        return np.asarray((y + 1 / self.dispersion) * logs - y * eta)

    def saturated(self, y: Array) -> tuple[Array, Array]:
        from scipy.special import betaln, xlogy  # slow to import

        if not self.dispersion:
            return super().saturated(y)
        theta = 1 / self.dispersion
        least = (y + theta) * np.log1p(y / theta) - xlogy(y, y)
        return least, betaln(y + 1, theta) + np.log(y + theta) + y * np.log(theta)

    def dispersion_slope(self, y: Array, eta: Array) -> Array:
        from scipy.special import digamma

        mean = self.mean(eta)
        if not self.dispersion:
            return (y - (y - mean) ** 2) / 2
        theta = 1 / self.dispersion
        rise = digamma(y + theta) - digamma(theta) - np.log1p(mean / theta)
        return np.asarray(theta**2 * (rise - (y - mean) / (theta + mean)))

    def kernel(self, residuals: Residuals | None) -> Self:
        return self.model_copy(update={"expected": True})

    def statistics(self, totals: Mapping[str, float], size: int) -> dict[str, float]:
        return super().statistics(totals, size + 1)

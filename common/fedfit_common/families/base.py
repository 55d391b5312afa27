"""What a family must say, and the usual answers."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fedfit_common.families.width import Residuals, Width
from fedfit_common.schema import Array, Schema


class Family(Schema):
    """A row's convex loss, given its response y and its linear predictor eta.

    It crosses the wire as its fields, which are also the study keys that belong to it.
    """

    key: ClassVar[str]
    """The study key that chooses it."""
    title: ClassVar[str]
    aim: ClassVar[str]
    """A few words for whoever must choose one."""
    estimand: ClassVar[str] = "the conditional mean"
    ratio: ClassVar[str | None] = None
    """What the exponential of a coefficient is called, if it means anything."""
    binary: ClassVar[bool] = False
    """Whether the response is one of two values, which may be labels."""
    timed: ClassVar[bool] = False
    """Whether the response is a time to an event, with a baseline hazard for the intercept."""
    scaled: ClassVar[bool]
    """Whether eta is in the response's units, so that residuals have a scale to be found."""
    robust: ClassVar[bool] = False
    """Whether its score is bounded, so that it cannot matter how far out an outlier is."""
    uneven: ClassVar[bool] = False
    """Whether rows differ so much in curvature that the Gram matrix is a poor Hessian."""
    kinked: ClassVar[bool] = False
    """Whether its score jumps unless it is smoothed."""
    measures: ClassVar[bool] = False
    """Whether a fit has `statistics`."""
    may_diverge: ClassVar[bool] = False
    """Whether the loss can go on falling as coefficients grow without bound."""
    dispersed: ClassVar[bool] = False
    """Whether it has a field `dispersion`, to be fitted with the coefficients."""
    integration: ClassVar[Literal["reml", "quadrature"] | None] = None
    """How a random intercept is integrated out, if it can have one."""

    # Row by row, at the sites

    @abstractmethod
    def score(self, y: Array, eta: Array) -> Array:
        """Minus the loss's derivative in eta."""

    @abstractmethod
    def curvature(self, y: Array, eta: Array) -> Array:
        """The second derivative, or a smooth stand-in for it."""

    @abstractmethod
    def value(self, y: Array, eta: Array, score: Array) -> Array:
        """The loss, but for terms in y alone."""

    def errors(self, y: Array, eta: Array) -> dict[str, Array]:
        """The measures of fit that add over rows."""
        size = np.abs(y - self.mean(eta))
        return {"absolute": size, "squared": size * size}

    def dispersion_slope(self, y: Array, eta: Array) -> Array:
        """The derivative of the whole loss in any dispersion."""
        return np.zeros_like(y)

    def check(self, y: Array) -> None:
        """Raises DataError for a response that the family does not take."""

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        return eta

    @property
    def reach(self) -> float:
        """The residual beyond which the loss is a straight line."""
        return math.inf

    # Fitting

    @classmethod
    def own_keys(cls) -> list[str]:
        return [key for key in cls.model_fields if key != "kind"]

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> list[Family]:
        """One for each estimate that a study yields. An automatic width is infinite so far."""
        return [cls()]

    @property
    def level(self) -> float | None:
        """Tells the estimates of one study apart."""
        return None

    @property
    def width(self) -> float:
        return math.inf

    def at_width(self, width: float) -> Self:
        return self

    def at_dispersion(self, dispersion: float | None) -> Self:
        return self

    def choose_width(self, residuals: Residuals | None) -> Width:
        return Width(self.width, self.estimand)

    def start(self, mean: float) -> float:
        """The link: the intercept that suits a mean response."""
        return mean

    def starts_at(self, spread: float) -> bool:
        """Whether a fit can start on it, given the response's spread, with no pilot fit."""
        return True

    def shift(self, scale: float) -> float:
        """From the pilot's intercept to about its own."""
        return 0

    @property
    def score_variance(self) -> float | None:
        """If it is the same in every row, and known before any fit."""
        return None

    @abstractmethod
    def size(self, score2: float, weight: float, scale: float) -> float:
        """About the mean loss, free of outliers, from the mean squared score and curvature."""

    def smooth(self) -> tuple[Family, float]:
        """A loss without corners, and the multiple of it that stands for this one."""
        return self, 1

    # Standard errors

    def kernel(self, residuals: Residuals | None) -> Family:
        """The loss whose curvature goes into the sandwich."""
        return self

    def informative(self, weights: Array) -> Array:
        """The degrees of freedom that a row gives to a variance, at these mean curvatures."""
        return np.ones_like(weights)

    @property
    def fewest_rows(self) -> float:
        """That a model, or one level of a factor, needs for a standard error."""
        return 1.5

    @abstractmethod
    def spare(self, rows: int, size: int) -> float:
        """The degrees of freedom left for a scale; infinite if the family needs none."""

    @abstractmethod
    def classical(self, hessian: Array, gram: Array, score2: float) -> Array:
        """A row's share of the information if the model is true."""

    def statistics(self, totals: Mapping[str, float], size: int) -> dict[str, float]:
        """Of a fit with this many coefficients, from the totals of `errors`."""
        return {}

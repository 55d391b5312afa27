"""A finished run, as data. Its JSON is the saved model, and what the REST API returns."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from fedfit_common.errors import DataError, explain
from fedfit_common.families import Family
from fedfit_common.schema import Array, Indices, Schema
from fedfit_common.structures import Structure, structure_of
from fedfit_common.study.formulas.interactions import EmptyCells
from fedfit_common.study.plan import Plan
from fedfit_server.federation.rounds import Round
from fedfit_server.results.hazards import Survival

FORMAT: Literal[2] = 2
"""Format 2 adds optional fields to format 1."""
INTERCEPT = "Intercept"


class Inference(Schema):
    """The covariance in the user's units."""

    NORMAL: ClassVar[float] = 1e9
    """Degrees of freedom that stand for the normal distribution."""

    entries: Indices
    """Which entries of (intercept, *coef) it covers."""
    values: Array
    """Their estimates: the fit's own or, if `conditional`, those of a refit without penalty."""
    covariance: Array
    conditional: bool = False
    """Whether the columns were selected on the same data."""
    clusters: int | None = None
    """Their number, where errors are clustered."""
    freedom: Array | None = None
    """Each entry's degrees of freedom."""
    steps: Array | None = None
    """For a discrete response: the whole steps to which each entry's interval is widened."""
    withheld: str = ""
    """The coefficients that have no standard error, and why."""
    statistics: dict[str, float] = {}
    inflation: dict[str, float] = {}
    """Each term's variance inflation factor."""


class Tuning(Schema):
    """Cross-validated mean loss for each alpha, less the lowest, and its standard error."""

    alphas: Array
    losses: Array
    errors: Array


class HeldOut(Schema):
    rows: int
    rmse: float | None
    """None where the sites withheld it."""
    mae: float
    check_loss: float | None
    """At the estimate's quantile, or the median for other losses."""
    deviance: float | None = None
    """The mean, for a likelihood."""


class RandomIntercept(Schema):
    groups: int
    group_sd: float
    """On the scale of the linear predictor."""
    residual_sd: float | None = None


class Binned(Schema):
    """For each bin of the fitted value that the sites released. A residual is a row's score."""

    rows: Indices
    fitted: Array
    residuals: Array
    errors: Array
    """Of those means."""


class Estimate(Schema):
    """One fitted model, in the user's units. `coef` is flat, matrices in row-major order."""

    intercept: float
    coef: Array
    converged: bool
    reason: str = ""
    """Why it did not converge, and what to do."""
    estimand: str = ""
    """What the model estimates, in words."""
    quantile: float | None = None
    threshold: float | None = None
    bandwidth: float | None = None
    dispersion: float | None = None
    """Of a negative binomial fit: 1/theta."""
    alpha: float | None = None
    scale: float | None = None
    """Robust scale of the residuals, where a setting was derived from it."""
    inference: Inference | None = None
    refused: bool = False
    """Whether a site's guards refused the sums behind its standard errors."""
    no_inference: str = ""
    """Why there are no standard errors, where the study wanted them."""
    tuning: Tuning | None = None
    held_out: HeldOut | None = None
    random: RandomIntercept | None = None
    survival: Survival | None = None
    binned: Binned | None = None

    @property
    def statistics(self) -> dict[str, float]:
        """Its parameters of spread and, of an unpenalised fit, measures such as the AIC."""
        inference, spread = self.inference, {}
        if self.survival and self.survival.concordance is not None:
            spread["concordance"] = self.survival.concordance
        if self.dispersion is not None:
            spread["theta"] = 1 / self.dispersion if self.dispersion else math.inf
        if self.random:
            spread |= self.random.model_dump(exclude={"groups"}, exclude_none=True)
        return (
            spread if inference is None or inference.conditional else inference.statistics | spread
        )


class _Header(BaseModel):
    """What every format, present or future, starts with."""

    format: int
    version: str


class Result(Schema):
    format: Literal[1, 2] = FORMAT
    version: str
    """Of fedfit."""
    plan: Plan
    shape: tuple[int, ...]
    names: list[str]
    """Of the entries of `coef`."""
    sites: list[str]
    data_versions: dict[str, str]
    guarded: bool
    cover: float = 0
    """About how many standard errors the guards' cover may have moved the estimates."""
    rows: int
    estimates: list[Estimate]
    """One for each quantile, in the study's order; one for other losses."""
    rounds: list[Round]
    notes: list[str] = []
    design_effect: float | None = None
    """Kish's, if there are sampling weights."""
    empty_cells: EmptyCells | None = None

    @property
    def exact(self) -> bool:
        return not (self.cover or any(e.survival and e.survival.step for e in self.estimates))

    @property
    def converged(self) -> bool:
        return all(estimate.converged for estimate in self.estimates)

    @property
    def family(self) -> Family:
        return self.plan.study.families[0]

    @property
    def structure(self) -> Structure:
        return structure_of(self.shape)

    @property
    def penalty(self) -> str | None:
        return self.plan.study.penalty_for(self.structure)

    def rank(self, estimate: Estimate) -> int | None:
        return self.structure.rank(estimate.coef)

    def axes(self) -> Sequence[list[str]]:
        """The labels of a matrix estimate's rows, and of its columns."""
        return self.plan.axes or [list(map(str, range(size))) for size in self.shape]

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a saved model, or say why it is not one that this version understands."""
        try:
            header = _Header.model_validate_json(text)
            if header.format > FORMAT:
                raise DataError(
                    f"the model has format {header.format}, from fedfit {header.version}; this "
                    f"version reads format {FORMAT}, so upgrade fedfit"
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise DataError(f"not a fedfit model ({explain(error)})") from None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        width = math.prod(self.shape)
        if len(self.estimates) != len(self.plan.study.quantiles):
            raise ValueError("there must be one estimate for each quantile")
        if len(self.names) != width or any(e.coef.shape != (width,) for e in self.estimates):
            raise ValueError(f"shape {self.shape} needs {width} names and coefficients")
        return self

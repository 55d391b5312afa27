"""A finished run, as data. Its JSON is the saved model, and what the REST API returns."""

from typing import Literal

from fedfit_common.plan import Plan
from fedfit_common.schema import Array, Indices, Schema
from fedfit_server.rounds import Round


class Inference(Schema):
    """Sandwich covariance in the user's units."""

    entries: Indices
    """Which entries of (intercept, *coef) it covers."""
    values: Array
    """Their estimates: the fit's own or, if `conditional`, those of a refit without penalty."""
    covariance: Array
    conditional: bool = False
    """Whether the columns were selected on the same data."""
    clusters: int | None = None
    """The number of patients, where errors are clustered by patient."""


class Tuning(Schema):
    """Cross-validated mean loss for each alpha, less the lowest, and its standard error."""

    alphas: Array
    losses: Array
    errors: Array


class HeldOut(Schema):
    rows: int
    rmse: float
    mae: float
    check_loss: float
    """At the estimate's quantile, or the median for other losses."""


class Estimate(Schema):
    """One fitted model, in the user's units. `coef` is flat, matrices in row-major order."""

    intercept: float
    coef: Array
    converged: bool
    reason: str = ""
    """Why it did not converge, and what to do."""
    quantile: float | None = None
    threshold: float | None = None
    bandwidth: float | None = None
    alpha: float | None = None
    scale: float | None = None
    """Robust scale of the residuals, where a setting was derived from it."""
    inference: Inference | None = None
    no_inference: str = ""
    """Why there are no standard errors, where the study wanted them."""
    tuning: Tuning | None = None
    held_out: HeldOut | None = None


class Result(Schema):
    format: Literal[1] = 1
    version: str
    """Of fedfit."""
    plan: Plan
    shape: tuple[int, ...]
    names: list[str]
    """Of the entries of `coef`."""
    sites: list[str]
    data_versions: dict[str, str]
    guarded: bool
    rows: int
    estimates: list[Estimate]
    """One for each quantile, in the study's order; one for other losses."""
    rounds: list[Round]
    notes: list[str] = []

    @property
    def converged(self) -> bool:
        return all(estimate.converged for estimate in self.estimates)

"""Questions about an opened design. Every answer is a set of plain sums over rows.

With z = (1, x − center), a point's linear predictor is z·(intercept, coef), plus any offset.
Gradients and Hessians are in z, so the intercept comes first. Centring at the site keeps digits
that large values, such as timestamps, would cancel at the server.
"""

from typing import Literal

from pydantic import Field

from fedfit_common.families import Tagged
from fedfit_common.protocol.risk import RiskTotals
from fedfit_common.schema import Array, Indices, Schema
from fedfit_common.study.definition import MAX_BINS

FOLDS = 5
STEPS = tuple(step * 10.0**power for power in range(-4, 5) for step in (1, 2, 2.5, 5))
"""The units that responses are commonly rounded to."""


class Point(Schema):
    """An estimate, and the loss under which to judge it."""

    loss: Tagged
    coef: Array
    intercept: float = 0
    risk: RiskTotals | None = Field(
        None, description="All sites', if they share a baseline hazard."
    )


class Fold(Schema):
    """One cross-validation fold, or all rows outside it.

    A row's fold is a hash of its patient or, without patients, of its residual at `key`. The
    key is a random direction in standardised units, so folds depend neither on units nor on
    which site holds the row.
    """

    index: int = Field(ge=0, lt=FOLDS)
    inside: bool
    key: Point
    unit: float = Field(gt=0)
    seed: int = Field(ge=0, lt=2**32)


class DesignQuestion(Schema):
    center: Array | None = None


class Sampled(DesignQuestion):
    every: int = Field(1, ge=1, description="Sum one row in so many. Only on one's own data.")


class Spread(DesignQuestion):
    """Sums: `x` (d,) of (x − center)², and `y` of |r|^(1/8) for r = y − offset − location.

    With `within`, rows whose y − offset lies outside those limits count only in `x`. For the
    others there are also: their number of `rows`, the `total` of y − offset, and of r's `signs`.
    """

    kind: Literal["spread"] = "spread"
    location: float
    within: tuple[float, float] | None = None


class Gradient(Sampled):
    """Sums: `gradient` (1 + d,) of the loss, and `score2` of the squared scores.

    With `baseline`: `change` in the loss from there to here.
    With `scale`: `spread` of |r|/(|r| + scale), for the residuals r.
    With `scale` or `curvature`: the `curvature` weights.
    With `total`: the `loss` itself, which one outlier can dominate.
    With `fold`: `rows` in it, and all sums cover those rows only.
    """

    kind: Literal["gradient"] = "gradient"
    at: Point
    baseline: Point | None = None
    scale: float | None = Field(None, gt=0)
    curvature: bool = False
    total: bool = False
    fold: Fold | None = None


class Hessian(Sampled):
    """Sums: `hessian`, the upper triangle row by row of w·zz' on the intercept and `columns`.

    w is the loss's curvature at the point, or 1 without a point.
    """

    kind: Literal["hessian"] = "hessian"
    at: Point | None = None
    columns: Indices | None = None
    fold: Fold | None = None


class Covariances(DesignQuestion):
    """Sums: `rows` (p, p) of MM' and `columns` (q, q) of M'M, for M = (x − center)/unit."""

    kind: Literal["covariances"] = "covariances"
    unit: Array


class Tails(DesignQuestion):
    """Sums: `tails` of min(r²/t², 1) for each threshold t."""

    kind: Literal["tails"] = "tails"
    at: Point
    thresholds: Array


class Dispersion(DesignQuestion):
    """Sums: the `slope` of the loss in its dispersion."""

    kind: Literal["dispersion"] = "dispersion"
    at: Point


class Intercepts(DesignQuestion):
    """Sums over groups whose intercepts have this `variance`, on the intercept and `columns`.

    The `gradient` is that of the loss with the intercepts integrated out. For a group with
    curvature weights w, let k = 1/(1 + variance·Σw). There are the `groups`, their `precision`
    k·Σw, and its squares `precision2`. `products` holds the Hessian, and those of k·Σw·z.

    For least squares the residuals' variance counts as 1, and R is a group's total residual.
    There are the residuals' generalised `squares`, `group_squares` of k·R, and `cross`, k²·R·Σz.

    For a likelihood there is minus the log-likelihood's `value`, its `slope` and `bend` in the
    variance, and `cross`, the gradient's slope in it. With `excess` there is that too: the
    products of the rows' scores, less what the family expects of them.
    """

    kind: Literal["intercepts"] = "intercepts"
    at: Point
    variance: float = Field(ge=0, le=1e12)
    excess: bool = False
    columns: Indices | None = None


class Scores(DesignQuestion):
    """Sums: `scores`, the upper triangle of ss' for s = score·z added up within each cluster,
    and the number of `clusters`. Without groups or patients each row is its own cluster.

    With `inverse`, the upper triangle of the inverse of all sites' zz', each row's score is
    inflated by its leverage, as if that row had been left out of the fit.
    """

    kind: Literal["scores"] = "scores"
    at: Point
    columns: Indices | None = None
    inverse: Array | None = None


class Influence(DesignQuestion):
    """Sums: `shares` of v, and `squares` of v², for each row a of `directions`. v is a cluster's
    share of the variance of a·z, which for a single row is (a·z)².

    With `inverse`, as in Scores: `absorbed`, of the part of v that a cluster's rows have in common
    times the leverage of their mean."""

    kind: Literal["influence"] = "influence"
    columns: Indices | None = None
    directions: Array
    inverse: Array | None = None


class Lattice(DesignQuestion):
    """Sums: `off`, for each of STEPS, the rows in blocks where y is not always a multiple of it."""

    kind: Literal["lattice"] = "lattice"


class Errors(DesignQuestion):
    """Sums over the held-out rows, or else the fitted ones: `rows`, and the family's measures of
    fit but for those to `omit`. For a loss they are `absolute` and `squared` residuals, and the
    check `loss` at its quantile or the median."""

    kind: Literal["errors"] = "errors"
    at: Point
    held_out: bool = True
    omit: tuple[str, ...] = ()


class Bins(DesignQuestion):
    """Sums for each bin of the linear predictor that the `edges` make: its `rows`; the `total` and
    `squares` of the predictor; and the `residuals`, which are the scores, and their
    `residual_squares`. `hidden` and `withheld` are above 0 where a site left the first or the
    second pair out."""

    kind: Literal["bins"] = "bins"
    at: Point
    edges: tuple[float, ...] = Field((), max_length=MAX_BINS - 1)


type FittingQuestion = (
    Spread
    | Gradient
    | Hessian
    | Covariances
    | Tails
    | Dispersion
    | Intercepts
    | Scores
    | Influence
    | Lattice
    | Errors
    | Bins
)

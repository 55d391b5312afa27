"""Questions about an opened design. Every answer is a set of plain sums over rows.

With z = (1, x − center), a point's fitted value is z·(intercept, coef). Gradients and Hessians
are in z, so the intercept comes first. Centring at the site keeps digits that large offsets,
such as timestamps, would cancel at the server.
"""

from typing import Literal

from pydantic import Field

from fedfit_common.families import Loss
from fedfit_common.schema import Array, Indices, Schema

FOLDS = 5


class Point(Schema):
    """An estimate, and the loss under which to judge it."""

    loss: Loss
    coef: Array
    intercept: float = 0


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


class Spread(DesignQuestion):
    """Sums: `x` (d,) of (x − center)², and `y` of |y − location|^(1/8), which tames outliers."""

    kind: Literal["spread"] = "spread"
    location: float


class Gradient(DesignQuestion):
    """Sums: `gradient` (1 + d,) of the loss, and `score2` of the squared scores.

    With `baseline`: `change` in the loss from there to here.
    With `scale`: `spread` of |r|/(|r| + scale), and `curvature` of the curvature weights.
    With `total`: the `loss` itself, which one outlier can dominate.
    With `fold`: `rows` in it, and all sums cover those rows only.
    """

    kind: Literal["gradient"] = "gradient"
    at: Point
    baseline: Point | None = None
    scale: float | None = Field(None, gt=0)
    total: bool = False
    fold: Fold | None = None


class Hessian(DesignQuestion):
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


class Scores(DesignQuestion):
    """Sums: `scores`, the upper triangle of ss' for s = score·z added up within each patient,
    and the number of `clusters`. Without patients each row is its own cluster."""

    kind: Literal["scores"] = "scores"
    at: Point
    columns: Indices | None = None


class Errors(DesignQuestion):
    """Sums over the held-out rows: `rows`, `absolute` residuals, `loss` and, unless one outlier
    would dominate them and they are waived, `squared` residuals."""

    kind: Literal["errors"] = "errors"
    at: Point
    squared: bool = True


type FittingQuestion = Spread | Gradient | Hessian | Covariances | Scores | Errors

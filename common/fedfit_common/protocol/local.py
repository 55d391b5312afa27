"""The question of the published methods: a fit on one site's own rows."""

from typing import Literal

from pydantic import Field

from fedfit_common.protocol.fitting import DesignQuestion, Point
from fedfit_common.schema import Array, Indices


class LocalFit(DesignQuestion):
    """Minimise the site's mean loss + alpha·penalty(coef·unit), from the point `at`.

    With `gradient`, the loss is first tilted so that this is its gradient at that point.
    The answer is a fitted model, so it needs the steward's consent.

    Sums: `theta` (1 + d,) is (intercept, coef·unit) times the number of `rows`. The rest are 1 or
    0: the solver left it `unfinished`, it is `unbounded` below, or it is `undetermined` because
    it has no penalty and the site's columns are linearly dependent.
    """

    kind: Literal["fit"] = "fit"
    at: Point
    unit: Array
    alpha: float = Field(ge=0)
    penalty: Literal["lasso", "nuclear"] = "lasso"
    fixed: Indices = Field(description="Entries of theta that stay at zero.")
    gradient: Array | None = Field(None, description="A mean over rows, in theta.")
    tol: float = Field(1e-6, ge=1e-10, lt=1, description="Of the solver's relative residuals.")

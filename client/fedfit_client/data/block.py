"""Some rows of a design, and the linear algebra on them."""

import numpy as np

from fedfit_client.data.memo import Memo
from fedfit_common.errors import DataError
from fedfit_common.protocol.fitting import Point
from fedfit_common.schema import Array, Indices


class Block:
    """Covariates x (n, d), responses y (n,) and, where rows share patients, a code for each.

    x is neither copied nor changed, unless a column lies so far from zero that sums of its
    products would cancel. Then `x` holds the covariates minus `offset`: in place, if `owned`.
    """

    def __init__(
        self, x: Array, y: Array, patients: Indices | None = None, owned: bool = False
    ) -> None:
        self.y = y
        self.patients = patients
        self.offset = np.zeros(x.shape[1])
        self.vectors = Memo(min(1 + x.shape[1] // 8, 16))  # within an eighth of the size of x
        self.totals = Memo(16)
        self._hold(x)
        if not np.isfinite(self.squares).all() or not np.isfinite(np.einsum("i,i", y, y)):
            bad = np.flatnonzero(~np.isfinite(self.squares))
            where = f"column {bad[0]} of X" if len(bad) else "y"
            raise DataError(f"{where} holds NaN, infinity or a number too large to square")
        far = self.sums * (self.sums / max(len(y), 1)) > (1 - 1e-4) * self.squares
        if far.any():
            self.offset = np.where(far, x[0], 0)
            self._hold(np.subtract(x, self.offset, out=x if owned else None))

    def _hold(self, x: Array) -> None:
        self.x = x
        with np.errstate(all="ignore"):
            self.sums: Array = np.ones(len(x)) @ x
            self.squares: Array = np.einsum("ij,ij->j", x, x)

    def shift(self, center: Array | None) -> Array:
        """What to subtract from `x` to centre it."""
        return -self.offset if center is None else center - self.offset

    def residuals(self, point: Point, shift: Array) -> Array:
        product = self.vectors.get(point.coef.tobytes(), lambda: self._times(point.coef))
        return self.y - (point.intercept - float(shift @ point.coef)) - product

    def _times(self, coef: Array) -> Array:
        used = coef.nonzero()[0]
        if 16 * len(used) < len(coef):
            return self.x[:, used] @ coef[used]
        return self.x @ coef

    def weighted_sum(self, weights: Array, shift: Array) -> Array:
        """The sum of w·z, for z = (1, x − shift)."""
        total = np.empty(1 + len(shift))
        total[0] = weights.sum()
        np.subtract(weights @ self.x, total[0] * shift, out=total[1:])
        return total

    def weighted_products(
        self, weights: Array | None, shift: Array, columns: Indices | None
    ) -> Array:
        """The sum of w·zz' on the intercept and `columns`, for w ≥ 0."""
        x, shift = (self.x, shift) if columns is None else (self.x[:, columns], shift[columns])
        root = np.ones(len(x)) if weights is None else np.sqrt(weights)
        if weights is not None:
            x = x * root[:, None]
        count, sums = root @ root, root @ x
        total = np.empty((1 + len(shift), 1 + len(shift)))
        total[0, 0] = count
        total[0, 1:] = total[1:, 0] = sums - count * shift
        total[1:, 1:] = x.T @ x - sums[:, None] * shift - shift[:, None] * total[0, 1:]
        return total

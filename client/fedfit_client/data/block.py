"""Some rows of a design, and the linear algebra on them."""

import copy

import numpy as np

from fedfit_client.data.memo import Memo
from fedfit_common.errors import DataError
from fedfit_common.protocol.fitting import Point
from fedfit_common.schema import Array, Indices

FARTHEST = 1e150


class Block:
    """Covariates x (n, d) and responses y (n,); any offsets and sampling weights; and, where
    rows share patients or the study's groups, a code for each.

    x is neither copied nor changed, unless a column lies so far from zero that sums of its
    products would cancel. Then `x` holds the covariates minus `origin`: in place, if `owned`.
    """

    def __init__(
        self,
        x: Array,
        y: Array,
        patients: Indices | None = None,
        offsets: Array | None = None,
        owned: bool = False,
        groups: Indices | None = None,
        weights: Array | None = None,
    ) -> None:
        self.largest = float(np.abs(y).max(initial=0))
        # Far beyond any fit, yet clear of overflow.
        self.y = y.clip(-FARTHEST, FARTHEST) if self.largest > FARTHEST else y
        self.patients, self.groups = patients, groups
        self.offsets, self.weights = offsets, weights
        self.origin = np.zeros(x.shape[1])
        self.vectors = Memo(min(1 + x.shape[1] // 8, 16))  # within an eighth of the size of x
        self.totals = Memo(16)
        self._hold(x)
        if not np.isfinite(self.largest):
            raise DataError("y holds NaN or infinity")
        if len(bad := np.flatnonzero(~np.isfinite(self.squares))):
            raise DataError(f"column {bad[0]} of X holds NaN, infinity or too large a number")
        far = self.sums * (self.sums / max(len(y), 1)) > (1 - 1e-4) * self.squares
        if far.any():
            self.origin = np.where(far, x[0], 0)
            self._hold(np.subtract(x, self.origin, out=x if owned else None))

    def _hold(self, x: Array) -> None:
        self.x = x
        with np.errstate(all="ignore"):
            self.sums: Array = np.ones(len(x)) @ x
            self.squares: Array = np.einsum("ij,ij->j", x, x)

    def sample(self, every: int) -> Block:
        """A view of one row in so many, for sums that need no totals of its own."""
        sample, rows = copy.copy(self), slice(None, None, every)
        sample.x, sample.y, sample.patients = self.x[rows], self.y[rows], None
        sample.offsets = None if self.offsets is None else self.offsets[rows]
        sample.weights = None if self.weights is None else self.weights[rows]
        sample.vectors, sample.totals = Memo(1), Memo(1)
        return sample

    def weigh(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def moments(self, shift: Array) -> tuple[Array, Array]:
        """The weighted sums of x − shift and of its squares."""
        x, w, count, sums, squares = (
            self.x,
            self.weights,
            1.0 * len(self.y),
            self.sums,
            self.squares,
        )
        if w is not None:
            count, sums, squares = float(w.sum()), w @ x, np.einsum("i,ij,ij->j", w, x, x)
        return sums - count * shift, squares - shift * (2 * sums - count * shift)

    def shift(self, center: Array | None) -> Array:
        """What to subtract from `x` to centre it."""
        return -self.origin if center is None else center - self.origin

    def predictor(self, point: Point, shift: Array) -> Array:
        product = self.vectors.get(point.coef.tobytes(), lambda: self._times(point.coef))
        eta = product + (point.intercept - float(shift @ point.coef))
        return eta if self.offsets is None else eta + self.offsets

    def residuals(self, point: Point, shift: Array) -> Array:
        return self.y - self.predictor(point, shift)

    def bound(self, point: Point, shift: Array) -> float:
        """On the size of any row's linear predictor."""
        offset = 0 if self.offsets is None else np.abs(self.offsets).max(initial=0)
        slopes = np.abs(point.coef) @ (np.sqrt(self.squares) + np.abs(shift))
        return float(abs(point.intercept) + slopes + offset)

    def z(self, shift: Array, columns: Indices | None = None) -> Array:
        """A copy of (1, x − shift)."""
        x, shift = self._some(shift, columns)
        z = np.ones((len(x), 1 + len(shift)))
        np.subtract(x, shift, out=z[:, 1:])
        return z

    def clusters(self) -> Indices | None:
        """Where each group's rows start or, without groups, each patient's."""
        codes = self.patients if self.groups is None else self.groups
        if codes is None or not len(self.y):
            return None
        return np.flatnonzero(np.diff(codes, prepend=codes[0] - 1))

    def _some(self, shift: Array, columns: Indices | None) -> tuple[Array, Array]:
        if columns is None or np.array_equal(columns, np.arange(len(shift))):
            return self.x, shift
        return self.x[:, columns], shift[columns]

    def _times(self, coef: Array) -> Array:
        used = coef.nonzero()[0]
        if 16 * len(used) < len(coef):
            return np.asarray(self.x[:, used] @ coef[used])
        return np.asarray(self.x @ coef)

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
        x, shift = self._some(shift, columns)
        root = np.ones(len(x)) if weights is None else np.sqrt(weights)
        if weights is not None:
            x = x * root[:, None]
        count, sums = root @ root, root @ x
        total = np.empty((1 + len(shift), 1 + len(shift)))
        total[0, 0] = count
        total[0, 1:] = total[1:, 0] = sums - count * shift
        total[1:, 1:] = x.T @ x - sums[:, None] * shift - shift[:, None] * total[0, 1:]
        return total

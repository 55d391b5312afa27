"""From X, y and site labels to sites."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedfit_client.data.arrays import Arrays
from fedfit_common.errors import DataError
from fedfit_common.labels import listing
from fedfit_common.schema import Array, Indices


def split(
    x: Array, y: Array, sites: ArrayLike | None, weights: ArrayLike | None = None
) -> dict[str, Arrays]:
    """A site whose rows lie together gets a view of them, and any other a copy."""
    w = None if weights is None else _relative(weights, y)

    def arrays(rows: Indices) -> Arrays:
        rows = rows if w is None else rows[w[rows] > 0]
        together = len(rows) and rows[-1] - rows[0] < len(rows)
        part = slice(rows[0], rows[-1] + 1) if together else rows
        return Arrays(x[part], y[part], weights=None if w is None else w[part])

    if sites is None:
        return {"pooled": Arrays(x, y) if w is None else arrays(np.arange(len(y)))}
    labels = np.asarray(sites, dtype=object if isinstance(sites, list | tuple) else None)
    if labels.shape != y.shape[:1]:
        raise DataError(
            f"sites has shape {labels.shape}; it needs a label for each of {len(y)} rows"
        )
    codes, names = pd.factorize(labels)
    if codes.min() < 0:
        raise DataError(f"sites has no label for row {codes.argmin()}")
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    data: dict[str, Arrays] = {}
    for name, rows in zip(map(str, names), groups, strict=True):
        if name in data:
            raise DataError(f"sites has the label {name} both as text and as a number")
        data[name] = arrays(rows)
    return {name: part for name, part in data.items() if len(part.x)}


def _relative(weights: ArrayLike, y: Array) -> Array:
    """So that those above zero have a mean of 1."""
    w = np.asarray(weights, np.float64)
    if w.shape != y.shape[:1]:
        raise DataError(
            f"sample_weight has shape {w.shape}; it needs one for each of {len(y)} rows"
        )
    if not (np.isfinite(w).all() and w.min() >= 0 and w.any()):
        raise DataError("sample_weight must be finite and not negative, and not every weight zero")
    return np.asarray(w / w[w > 0].mean())


def require_numbers(x: object) -> None:
    """scikit-learn would take a pandas categorical's labels for amounts, if they are numbers."""
    if isinstance(x, pd.DataFrame):
        others = x.select_dtypes(["category", "string", "datetime", "datetimetz", "timedelta"])
        if len(others.columns):
            raise DataError(
                f"X must hold numbers, unlike {listing(others.columns)}. "
                "For factors, use fedfit.fit with a formula"
            )


def require_finite(data: Mapping[str, Arrays], names: Sequence[str]) -> None:
    """Name the column as the user knows it: a site knows only its place in the flattened row."""
    for site, part in data.items():
        if len(places := np.argwhere(~np.isfinite(part.x).all(axis=0))):
            place = places[0].tolist()
            column = f"column {names[place[0]] if names else place[0]!r} of X"
            if len(place) == 2:
                column = "X[:, {}, {}]".format(*place)
            cause = "holds NaN, infinity or a missing value; a study can drop or fill gaps"
            raise DataError(f"site {site}: {column} {cause}") from None

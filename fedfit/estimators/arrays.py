"""From X, y and site labels to sites."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedfit_client.data.arrays import Arrays
from fedfit_common.errors import DataError
from fedfit_common.labels import listing
from fedfit_common.schema import Array


def split(x: Array, y: Array, sites: ArrayLike | None) -> dict[str, Arrays]:
    """A site whose rows lie together gets a view of them, and any other a copy."""
    if sites is None:
        return {"pooled": Arrays(x, y)}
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
        part = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        data[name] = Arrays(x[part], y[part])
    return data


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

"""From X, y and site labels to sites, and from column numbers back to the user's names."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedfit_client.datasets import Arrays, Dataset
from fedfit_common.errors import DataError
from fedfit_common.schema import Array
from fedfit_server.results.result import Result


def split(x: Array, y: Array, sites: ArrayLike | None) -> dict[str, Dataset]:
    """A site whose rows lie together gets a view of them, and any other a copy."""
    if sites is None:
        return {"pooled": Arrays(x, y)}
    labels = np.asarray(sites, dtype=object if isinstance(sites, list | tuple) else None)
    if labels.shape != y.shape:
        raise DataError(
            f"sites has shape {labels.shape}; it needs a label for each of {len(y)} rows"
        )
    codes, names = pd.factorize(labels)
    if codes.min() < 0:
        raise DataError(f"sites has no label for row {codes.argmin()}")
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    data: dict[str, Dataset] = {}
    for name, rows in zip(map(str, names), groups, strict=True):
        if name in data:
            raise DataError(f"sites has the label {name} both as text and as a number")
        part = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        data[name] = Arrays(x[part], y[part])
    return data


def name_error(error: DataError, names: Sequence[str] | None, shape: tuple[int, ...]) -> DataError:
    """A site knows a column only by its place in the flattened row."""

    def rename(match: re.Match[str]) -> str:
        if len(shape) == 2:
            return "X[:, {}, {}]".format(*divmod(int(match[1]), shape[1]))
        return match[0] if names is None else f"column {names[int(match[1])]!r} of X"

    return DataError(re.sub(r"column (\d+) of X", rename, str(error)), error.private)


def name_columns(result: Result, names: Sequence[str]) -> Result:
    """Put the user's names in place of x0, x1..., in the notes as well."""
    known = dict(zip(result.names, names, strict=True))

    def rename(text: str) -> str:
        return re.sub(r"\bx\d+\b", lambda match: known.get(match[0], match[0]), text)

    notes = list(map(rename, result.notes))
    return result.model_copy(update={"names": list(names), "notes": notes})

"""An archive of arrays, as numpy.savez writes."""

import hashlib
import zipfile
import zlib
from contextlib import suppress

import numpy as np
from numpy.lib.npyio import NpzFile

from fedfit_client.data.arrays import Arrays
from fedfit_client.data.source import Source
from fedfit_common.errors import DataError
from fedfit_common.schema import Array


def read(source: Source) -> tuple[Arrays, dict[str, np.ndarray]]:
    """X and y. If other arrays have a value for each row, then also all of them as columns."""
    assert source.path is not None
    try:
        with open(source.path, "rb") as file, NpzFile(file, allow_pickle=False) as archive:
            names = {name.lower(): name for name in archive}
            x, y = (np.asarray(archive[names[k]]) if k in names else None for k in "xy")
            others = {}
            for name in (name for name in archive if name not in map(names.get, "xy")):
                with suppress(ValueError):  # it is pickled, or holds bytes that are no text
                    array = np.asarray(archive[name])
                    others[name] = array.astype(str) if array.dtype.kind == "S" else array
    except ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error:
        raise DataError("it is not an archive of numeric arrays, as numpy.savez writes") from None
    if x is None or x.ndim not in (2, 3) or not x.size:
        raise DataError("it must hold an array X of shape (n, d) or (n, p, q), with n above 0")
    shapes = (len(x),), (len(x), 1)
    if y is not None and y.shape not in shapes:
        raise DataError(f"y must have one number for each row of X, but has shape {y.shape}")
    digest = hashlib.sha256(repr(x.shape).encode())

    def numbers(name: str, array: np.ndarray) -> Array:
        if array.dtype.kind not in "biuf":
            raise DataError(f"{name} holds {array.dtype}, not real numbers")
        array = np.ascontiguousarray(array, np.float64)
        if not np.isfinite([array.min(), array.max()]).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise DataError(f"{name} holds NaN or infinity", f"The first is in {name}[{row}].")
        digest.update(array.data)
        return array

    x, y = numbers("X", x), None if y is None else numbers("y", y).ravel()
    vectors = {
        name: array.ravel()
        for name, array in others.items()
        if array.shape in shapes and array.dtype.kind not in "cV"
    }
    own = {f"x{j}": column for j, column in enumerate(x.T if vectors and x.ndim == 2 else ())}
    own |= {} if y is None else {"y": y}
    return Arrays(x, y, digest.hexdigest()[:16]), vectors and own | vectors

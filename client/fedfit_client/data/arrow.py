"""To and from Arrow through its buffers.

Arrow's own conversions import pandas, which would double the time that a site takes to start.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def array(values: np.ndarray) -> pa.Array:
    """From a contiguous vector of numbers."""
    buffers = [None, pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def texts(values: Iterable[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def vector(cells: pa.Array, null: float = 0) -> np.ndarray:
    """From numbers or truth values. Read-only."""
    if pa.types.is_boolean(cells.type):
        return vector(cells.cast(pa.uint8())).astype(bool)
    if cells.null_count:
        cells = cells.fill_null(array(np.array([null]))[0])
    return np.from_dlpack(cells)


def nullify(cells: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, pa.nulls(len(cells), cells.type), cells) if where.true_count else cells

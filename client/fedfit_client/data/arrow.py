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
    return joined(np.fromiter(map(len, encoded), np.int32), b"".join(encoded))


def joined(lengths: np.ndarray, data: bytes) -> pa.Array:
    """Texts of these lengths, which follow one another in `data`."""
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(lengths), buffers)


def characters(text: pa.Array) -> tuple[np.ndarray, bytes]:
    """Where each text starts and the last ends, and all their bytes."""
    _, starts, data = text.buffers()
    offsets = np.frombuffer(starts, np.int32, len(text) + 1, 4 * text.offset)
    return offsets - offsets[0], bytes(memoryview(data or b"")[offsets[0] : offsets[-1]])


def vector(cells: pa.Array, null: float = 0) -> np.ndarray:
    """From numbers or truth values. Read-only."""
    if pa.types.is_boolean(cells.type):
        return vector(cells.cast(pa.uint8())).astype(bool)
    if cells.null_count:
        cells = cells.fill_null(array(np.array([null]))[0])
    return np.from_dlpack(cells)


def nullify(cells: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, pa.nulls(len(cells), cells.type), cells) if where.true_count else cells

"""Numbers as wide integers, which add exactly, so that masks cancel exactly.

A number is a row of 32-bit limbs, the lowest first, in two's complement. The point is in the
middle. Limbs are held in 64 bits, so rows can be added and subtracted before carrying.
"""

from itertools import pairwise

import numpy as np

from fedfit_common.protocol.masking import MAX_SITES
from fedfit_common.schema import Array, Indices

LIMBS = 12
"""That makes steps of 1.6e-58, up to 3e54 at each site."""
LARGEST = 2.0 ** (16 * LIMBS - 1) / MAX_SITES
_PLACES = np.ldexp(1.0, 32 * np.arange(LIMBS) - 16 * LIMBS)


def encode(values: Array) -> Indices:
    """With one more number, a zero, by which `decode` knows that all masks have cancelled."""
    if not np.abs(values).max(initial=0) < LARGEST:
        raise OverflowError
    wholes = np.trunc(np.append(values, 0)[:, None] / _PLACES)
    wholes[:, :-1] -= wholes[:, 1:] * 2.0**32
    return np.asarray(wholes, np.int64)


def decode(numbers: Indices) -> Array:
    digits = _carry(numbers)
    if digits[-1].any():
        raise ValueError("the masks do not cancel")
    sign = np.where(digits[:-1, -1] >> 31, -1, 1)
    magnitude = _carry(digits[:-1] * sign[:, None])
    # Not a matrix product, whose rounding depends on the machine: sites must agree to the bit.
    values: Array = sign * (magnitude * _PLACES).sum(axis=1)
    return values


def pack(numbers: Indices) -> bytes:
    return _carry(numbers).tobytes()


def unpack(packed: bytes) -> Indices:
    return np.frombuffer(packed, "<u4").reshape(-1, LIMBS).astype(np.int64)


def _carry(numbers: Indices) -> np.ndarray:
    limbs = numbers.T.copy()
    for low, high in pairwise(limbs):
        high += low >> 32
    return limbs.T.astype("<u4", order="C")

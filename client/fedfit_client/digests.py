"""Short names for what must stay the same."""

import hashlib

import msgpack
import numpy as np
from pydantic import BaseModel

from fedfit_common.schema import set_keys


def digest(*parts: str | BaseModel) -> str:
    """SHA-256 in hexadecimal. A message has the same one before and after it crossed the wire,
    and in a later release that gives it more keys or declares them in another order."""
    return hashlib.sha256(msgpack.packb(_plain(parts))).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return _plain(dict(sorted(set_keys(value).items())))
    if isinstance(value, np.ndarray):
        return [value.shape, value.astype("<f8", copy=False).tobytes()]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return float(value) if type(value) is int else value  # a whole number may arrive as a float

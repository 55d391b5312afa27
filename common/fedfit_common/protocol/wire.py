"""The binary encoding: msgpack, with an array as its type, shape and little-endian bytes."""

from typing import Any

import msgpack
import numpy as np
from pydantic import BaseModel

from fedfit_common.schema import set_keys

MEDIA_TYPE = "application/msgpack"
_DTYPES = {1: np.dtype("<f8"), 2: np.dtype("<i8")}


def _pack(value: BaseModel | np.ndarray) -> dict[str, Any] | msgpack.ExtType:
    return set_keys(value) if isinstance(value, BaseModel) else _pack_array(value)


def _pack_array(array: np.ndarray) -> msgpack.ExtType:
    code = 1 if array.dtype.kind == "f" else 2
    data = array.astype(_DTYPES[code], copy=False).tobytes()
    return msgpack.ExtType(code, msgpack.packb([array.shape, data]))


def _unpack_array(code: int, payload: bytes) -> np.ndarray:
    shape, data = msgpack.unpackb(payload)
    return np.frombuffer(data, _DTYPES[code]).reshape(shape)


def encode(message: BaseModel) -> bytes:
    packed: bytes = msgpack.packb(message.model_dump(), default=_pack_array)
    return packed


def encode_set_keys(message: BaseModel) -> bytes:
    """For requests: a site of an earlier release then refuses only those that use a newer key."""
    packed: bytes = msgpack.packb(message, default=_pack)
    return packed


def unpack(body: bytes) -> Any:
    try:
        return msgpack.unpackb(body, ext_hook=_unpack_array)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError("the body is not valid msgpack") from error


def decode[M: BaseModel](kind: type[M], body: bytes) -> M:
    """Raises ValueError, of which pydantic's ValidationError is one."""
    return kind.model_validate(unpack(body))

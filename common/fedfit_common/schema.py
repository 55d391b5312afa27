"""The pydantic base class and the array types that messages and results share."""

from functools import cache, partial
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema


class Schema(BaseModel):
    """Immutable, and strict about unknown fields so that a typo is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def set_keys(message: BaseModel) -> dict[str, Any]:
    """Its fields but for those at their default, so that a new optional key changes nothing.

    A default is therefore part of the protocol, and of what stewards have approved.
    """
    defaults = _defaults(type(message))
    return {
        name: value
        for name in type(message).model_fields
        if isinstance(value := getattr(message, name), np.ndarray)
        or name not in defaults
        or value != defaults[name]
    }


@cache
def _defaults(model: type[BaseModel]) -> dict[str, Any]:
    """A tag such as `kind`, which has one possible value, always counts as set."""
    return {
        name: field.default
        for name, field in model.model_fields.items()
        if not field.is_required()
        and not (get_origin(field.annotation) is Literal and len(get_args(field.annotation)) == 1)
    }


def _validate(dtype: type[np.generic], value: object) -> NDArray[Any]:
    try:
        array = np.asarray(value, dtype=np.float64)
    except ValueError, TypeError, OverflowError:
        raise ValueError("expected a rectangular array of numbers") from None
    if not np.isfinite(array).all():
        raise ValueError("holds NaN or infinity")
    if dtype is np.int64 and ((array % 1).any() or (np.abs(array) > 2**53).any()):
        raise ValueError("expected whole numbers")
    return array.astype(dtype, copy=False)


def _array_schema(dtype: type[np.generic]) -> GetPydanticSchema:
    """Lists in JSON; left as arrays otherwise, for the binary encoding to pack."""
    as_lists = core_schema.plain_serializer_function_ser_schema(np.ndarray.tolist, when_used="json")
    return GetPydanticSchema(
        lambda *_: core_schema.no_info_plain_validator_function(
            partial(_validate, dtype), serialization=as_lists
        )
    )


type Array = Annotated[
    NDArray[np.float64],
    _array_schema(np.float64),
    WithJsonSchema({"type": ["array", "number"], "items": {"type": ["array", "number"]}}),
]
type Indices = Annotated[
    NDArray[np.int64],
    _array_schema(np.int64),
    WithJsonSchema({"type": "array", "items": {"type": "integer"}}),
]

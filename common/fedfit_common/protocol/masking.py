"""What travels with masked sums."""

import base64
import math
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from fedfit_common.schema import Schema

MIN_SITES, MAX_SITES = 3, 1024

type Token = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""32 bytes in hexadecimal: a key, a digest or a random number."""
type Sealed = Annotated[str, Field(pattern=r"^[0-9a-f]{96}$")]
type Binary = Annotated[
    bytes,
    BeforeValidator(lambda value: base64.b64decode(value) if isinstance(value, str) else value),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), str, when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class Member(Schema):
    """A site's part in masks. The salt is new after a restart, and from time to time."""

    name: str = Field(max_length=200)
    key: Token = Field(description="Its public X25519 key.")
    salt: Token


class Share(Schema):
    """Numbers in fixed point plus masks, which cancel only in the total over the whole roster."""

    digits: Binary = Field(description="The reply's `cover`, and then its sums.")
    shapes: list[dict[str, list[int]]] = Field([], description="Of each question's sums, in order.")


class Evidence(Schema):
    """By which sites judge their guards together. Only they can read its total."""

    total: Binary = Field(description="From a site, its share; from the server, the sum of those.")
    sealed: list[Sealed] = Field(description="From the first site: a secret for each site.")


def hessian_limit(rows: float, share: float) -> int:
    """The most columns whose Hessian holds at most `share` as many numbers as its rows do."""
    return max(math.floor(2 * share * rows + 1e-9) - 2, 0)

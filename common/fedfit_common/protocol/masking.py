"""The messages around masked sums. None of them counts as a round.

A site that cannot pass its guards alone asks for a joint check: `Rehearse`, `Begin`, and `Relay`
until no site has more to add. Then the server asks its questions again.
"""

import base64
import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from fedfit_common.schema import Schema

MIN_SITES, MAX_SITES = 3, 1024
MAX_HISTORY = 20_000
"""The most weight vectors that a joint check takes in."""

type Token = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""32 bytes in hexadecimal: a key, a digest or a random number."""
type Sealed = Annotated[str, Field(pattern=r"^[0-9a-f]{96}$")]
type Binary = Annotated[
    bytes,
    BeforeValidator(lambda value: base64.b64decode(value) if isinstance(value, str) else value),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), str, when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
type Need = Literal["rows", "sizes", "exposure"]
"""Which guards a site cannot pass alone."""


class Member(Schema):
    """A site's part in one run's masks. The salt is new for each run, and after a restart."""

    name: str = Field(max_length=200)
    key: Token = Field(description="Its public X25519 key.")
    salt: Token


class Masked(Schema):
    """Numbers in fixed point plus masks, which cancel only in the total over the whole roster."""

    digits: Binary
    limbs: Literal[6, 12] = Field(description="Of 32 bits, in each number.")
    shapes: list[dict[str, list[int]]] = Field([], description="Of each question's sums, in order.")


class Inventory(Schema):
    """Whether a site needs a joint check, and which of its earlier replies that would cover."""

    needs: list[Need]
    nonce: Token
    sealed: list[Sealed] = Field(description="From the first site: a secret for each site.")
    basis: str = Field(description="Names the joint basis that it holds.")
    vectors: dict[Token, int] = Field(description="How many weight vectors each reply had.")
    forgotten: list[Token] = Field(description="Replies from before the steward's last reset.")
    row_sets: list[Token]
    columns: list[str]


class Hello(Schema):
    """Asks for the site's `member`."""

    kind: Literal["hello"] = "hello"


class Rehearse(Schema):
    """Judge the questions and release nothing. Asks for the site's `inventory`."""

    kind: Literal["rehearse"] = "rehearse"


class Begin(Schema):
    """The inventories joined. Asks for the site's `masked` share of the first total."""

    kind: Literal["begin"] = "begin"
    needs: list[list[Need]] = Field(description="In roster order.")
    nonces: list[Token]
    sealed: list[Sealed]
    rebuild: bool = Field(description="Whether the sites hold different joint bases.")
    vectors: dict[Token, Annotated[int, Field(ge=0)]]
    lacking: dict[Token, list[Token]] = Field(description="For a reply, sites that never gave it.")
    row_sets: list[Token] = Field(max_length=MAX_HISTORY)
    columns: list[str]


class Relay(Schema):
    """The last total, which only the sites can read. Asks for a share of the next, if any."""

    kind: Literal["relay"] = "relay"
    number: int = Field(ge=1)
    total: Binary


type Step = Annotated[Hello | Rehearse | Begin | Relay, Field(discriminator="kind")]


def hessian_limit(rows: float, share: float) -> int:
    """The most columns whose Hessian holds at most `share` as many numbers as its rows do."""
    return max(math.floor(2 * share * rows + 1e-9) - 2, 0)

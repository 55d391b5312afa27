"""What travels in one round: a request to each site, and its reply."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from fedfit_common.protocol.fitting import FittingQuestion
from fedfit_common.protocol.local import LocalFit
from fedfit_common.protocol.masking import MAX_SITES, Evidence, Member, Share
from fedfit_common.protocol.setup import SetupQuestion
from fedfit_common.protocol.survival import SurvivalQuestion
from fedfit_common.schema import Array, Schema

PROTOCOL: Literal[2] = 2
MAX_QUESTIONS = 1024

type Question = Annotated[
    SetupQuestion | FittingQuestion | SurvivalQuestion | LocalFit, Field(discriminator="kind")
]
type Sums = dict[str, Array]
type Facts = dict[str, JsonValue]


class Request(Schema):
    protocol: Literal[2] = PROTOCOL
    study: str = Field(pattern=r"^[\w-]{1,64}$", description="Names the run at every site.")
    questions: list[Question] = Field(
        [], max_length=MAX_QUESTIONS, description="With none, it asks for the site's `member`."
    )
    roster: list[Member] = Field(
        [], max_length=MAX_SITES, description="The sites that mask their sums with each other."
    )
    nonce: str = Field("", max_length=64, description="With a roster: new for each exchange.")
    evidence: Evidence | None = Field(None, description="If a site held back its last reply.")


class Reply(Schema):
    sums: list[Sums] = Field(
        description="For each question, numbers that add across sites. There are none under masks."
    )
    facts: Facts = Field({}, description="What cannot be added, such as level labels.")
    cover: float = Field(
        0, ge=0, description="About the variance that guards added, in squared standard errors."
    )
    masked: Share | None = None
    evidence: Evidence | None = None
    member: Member | None = None

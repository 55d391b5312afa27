"""What travels in one round: a request to each site, and its reply."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from fedfit_common.protocol.fitting import FittingQuestion
from fedfit_common.protocol.local import LocalFit
from fedfit_common.protocol.masking import MAX_SITES, Inventory, Masked, Member, Rehearse, Step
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
    questions: list[Question] = Field([], max_length=MAX_QUESTIONS)
    roster: list[Member] = Field(
        [], max_length=MAX_SITES, description="The sites that mask their sums with each other."
    )
    step: Step | None = Field(None, description="An exchange that serves the masks or guards.")

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if bool(self.questions) != (self.step is None or isinstance(self.step, Rehearse)):
            raise ValueError("questions are needed in a round or rehearsal, and in no other step")
        return self


class Reply(Schema):
    sums: list[Sums] = Field(
        description="For each question, numbers that add across sites. Each is empty under masks."
    )
    facts: Facts = Field({}, description="What cannot be added, such as level labels.")
    masked: Masked | None = None
    member: Member | None = None
    inventory: Inventory | None = Field(None, description="In a round: it needs a joint check.")

"""What travels in one round: a request to each site, and its reply."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, JsonValue

from fedfit_common.messages.fitting import FittingQuestion
from fedfit_common.messages.local import LocalFit
from fedfit_common.messages.setup import SetupQuestion
from fedfit_common.schema import Array, Schema

PROTOCOL: Literal[1] = 1
MAX_QUESTIONS = 1024

Question: TypeAlias = Annotated[
    SetupQuestion | FittingQuestion | LocalFit, Field(discriminator="kind")
]
Sums: TypeAlias = dict[str, Array]
Facts: TypeAlias = dict[str, JsonValue]


class Request(Schema):
    protocol: Literal[1] = PROTOCOL
    study: str = Field(pattern=r"^[\w-]{1,64}$", description="Names the run at every site.")
    questions: list[Question] = Field(min_length=1, max_length=MAX_QUESTIONS)


class Reply(Schema):
    sums: list[Sums] = Field(description="For each question, numbers that add across sites.")
    facts: Facts = Field({}, description="What cannot be added, such as level labels.")

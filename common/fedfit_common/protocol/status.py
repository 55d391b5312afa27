"""What a site says about itself."""

from pydantic import Field

from fedfit_common.schema import Schema


class Status(Schema):
    name: str
    version: str
    datasets: dict[str, dict[str, str]] = Field(description="The kind of each allowed column.")
    key: str | None = Field(None, description="The public key of its masks.")

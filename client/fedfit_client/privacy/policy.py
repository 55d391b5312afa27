"""What the steward allows. Every default is the safe choice."""

from datetime import date
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fedfit_common.errors import StudyError
from fedfit_common.labels import clean, fold
from fedfit_common.protocol.masking import Token
from fedfit_common.schema import Schema
from fedfit_common.study.options import Method
from fedfit_common.toml import load_toml


class StandingRule(Schema):
    """Admits studies without the steward's approval of each. The guards still apply."""

    datasets: tuple[str, ...] | None = None
    until: date | None = None

    def admits(self, dataset: str) -> bool:
        in_force = self.until is None or date.today() <= self.until
        return in_force and (self.datasets is None or dataset in self.datasets)


class Policy(Schema):
    version: Literal[1] = Field(1, description="Of this file's format.")
    columns: tuple[str, ...] | Literal["all"] | None = Field(
        None,
        description="Those that studies may use, and that `.` stands for. Without a list the "
        "server learns every column's name and kind, and a study can use only those shown to you.",
    )
    id_column: str | dict[str, str] | None = Field(
        None,
        description='The patient id, which never leaves. By data set: `{ labs = "mrn" }`.',
    )
    methods: tuple[Method, ...] = Field(("newton",), description="Those that you consent to.")
    standing_rule: StandingRule | None = Field(None, description="Admits studies unasked.")

    min_size: int = Field(3, ge=1, description="The fewest patients that a figure may be about.")
    max_levels: int = Field(50, ge=0, description="The most labels that leave for one column.")
    max_leverage: float = Field(
        0.9,
        gt=0,
        le=1,
        description="One patient's largest share of what a sum newly tells. 1 switches that off.",
    )
    max_probes: int = Field(
        25, ge=1, description="For a data set in a year. One that meets a small group counts 5."
    )
    max_criteria: int = Field(
        100, ge=0, description="Different criteria that a standing rule covers in a year."
    )
    max_reply_share: float = Field(
        1 / 3, gt=0, description="The most numbers in a sum, as a share of those behind it."
    )

    masks: bool = Field(True, description="Mask sums when three sites or more do.")
    peers: dict[str, Token] = Field({}, description="Other sites' pinned keys, by name.")

    @model_validator(mode="after")
    def _a_standing_rule_needs_columns(self) -> Self:
        if self.standing_rule is not None and self.columns is None:
            raise ValueError('a standing rule needs columns: a list of names, or "all"')
        return self

    def id_of(self, dataset: str) -> str | None:
        return self.id_column.get(dataset) if isinstance(self.id_column, dict) else self.id_column

    def unlisted(self, dataset: str, columns: list[str]) -> list[str]:
        """Names match whatever their case. The id column may group a matrix study's rows."""
        if not isinstance(self.columns, tuple):
            return []
        listed = {fold(clean(column)) for column in (*self.columns, self.id_of(dataset) or "")}
        return [column for column in columns if fold(column) not in listed]

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        return load_toml(path.read_bytes(), cls.model_validate, StudyError, f"{path}: ")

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
    version: Literal[1] = 1
    columns: tuple[str, ...] | Literal["all"] | None = None
    """Without a list, a column can be used only by a study that the steward approved."""
    id_column: str | None = None
    methods: tuple[Method, ...] = ("newton",)
    standing_rule: StandingRule | None = None

    min_size: int = Field(3, ge=1)
    max_levels: int = Field(50, ge=0)
    max_leverage: float = Field(0.9, gt=0, le=1)
    """1 switches the exposure rule off, and the count of probes with it."""
    max_probes: int = Field(50, ge=1)
    max_reply_share: float = Field(1 / 3, gt=0)

    masks: bool = True
    peers: dict[str, Token] = {}
    """Public keys by site. With any pinned, sums are masked with those sites only."""

    @model_validator(mode="after")
    def _a_standing_rule_needs_columns(self) -> Self:
        if self.standing_rule is not None and self.columns is None:
            raise ValueError('a standing rule needs columns: a list of names, or "all"')
        return self

    def unlisted(self, columns: list[str]) -> list[str]:
        """Names match whatever their case. The id column may group a matrix study's rows."""
        if not isinstance(self.columns, tuple):
            return []
        listed = {fold(clean(column)) for column in (*self.columns, self.id_column or "")}
        return [column for column in columns if fold(column) not in listed]

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        return load_toml(path.read_bytes(), cls.model_validate, StudyError, f"{path}: ")

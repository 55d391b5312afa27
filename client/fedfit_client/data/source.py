"""Where a data set is, and how to read it: the contents of a source file."""

import codecs
import json
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from fedfit_common.errors import DataError, explain
from fedfit_common.schema import Schema
from fedfit_common.toml import load_toml

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", ".", "#N/A", "\\N")
MENDS = ("rename", "recode", "date_format", "detection_limits", "units")

type Limit = Literal["half", "limit", "zero", "missing"]
type Text = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]


class Conversion(Schema):
    """A number alone stands for `times`."""

    times: float = 1
    plus: float = 0


type Unit = Annotated[
    str | Conversion, BeforeValidator(lambda v: {"times": v} if isinstance(v, int | float) else v)
]


class Source(Schema):
    path: Path | None = Field(None, description="A file or folder, relative to this file.")
    url: SecretStr | None = Field(None, description="A PostgreSQL database, in place of `path`.")
    table: str | None = Field(None, description="Of a database. By default its only one.")
    query: str | None = Field(None, description="SQL, run read-only, in place of `table`.")
    refresh: float = Field(60, gt=0, description="Seconds before a served url is read again.")
    sheet: str | None = Field(None, description="By default the only one with a table.")
    encoding: str = Field("utf-8", description="Never guessed, but a file may declare its own.")
    delimiter: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = Field(
        None, description="One character. By default it is detected."
    )
    decimal: Literal[".", ","] | None = Field(None, description="Where cells leave it open.")
    header: int | None = Field(None, ge=1, description="The row that names the columns.")
    names: tuple[str, ...] | None = Field(None, min_length=1, description="In place of a header.")
    totals_row: Literal["drop", "keep"] | None = Field(
        None, description="For a last row of totals."
    )
    missing: tuple[Text, ...] = Field(MISSING, description="Texts that mean a missing value.")
    rename: dict[str, Annotated[str, Field(min_length=1)]] = Field(
        {}, description="Old names to new."
    )
    recode: dict[str, dict[Text, Text]] = Field({}, description="Old values to new, by column.")
    date_format: str | dict[str, str] = Field({}, description="strptime codes, or those by column.")
    detection_limits: dict[str, Limit] = Field({}, description="What <5 means, by column.")
    units: dict[str, Unit] = Field({}, description="A conversion, or the cells' unit, by column.")
    memory: ByteSize = Field(ByteSize(2 * 10**9), description="A larger design is kept on disk.")
    scheduler: str | None = Field(None, description="The address of a Dask scheduler.")

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise DataError(f"its reading settings are wrong: {explain(error)}") from None

    @classmethod
    def at(cls, path: Path, settings: dict[str, Any]) -> Self:
        """`path` is the data itself, or a TOML file of settings, whose path starts beside it."""
        if path.suffix.lower() != ".toml":
            return cls.of({"path": path, **settings})
        source = cls.of(load_toml(path.read_bytes(), dict, DataError) | settings)
        if (source.path is None) == (source.url is None):
            raise DataError("a source file sets either path or url")
        return source.model_copy(update={"path": source.path and path.parent / source.path})

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            return codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("is not a known encoding") from None

    @field_validator("date_format")
    @classmethod
    def _names_a_day(cls, formats: str | dict[str, str]) -> str | dict[str, str]:
        day = datetime(2021, 11, 23, tzinfo=UTC)
        for text in [formats] if isinstance(formats, str) else formats.values():
            with suppress(ValueError, re.PatternError):
                if (
                    "%y" in text.lower()
                    and datetime.strptime(f"{day:{text}}", text).date() == day.date()
                ):
                    continue
            raise ValueError(
                'must give year, month and day in strptime\'s codes, as "%d/%m/%Y" does'
            )
        return formats

    @property
    def mends(self) -> str:
        """The settings that change what is read from the same cells. Empty if there are none."""
        found = self.model_dump(include=set(MENDS), exclude_defaults=True)
        return json.dumps(found, sort_keys=True) if found else ""

    @model_validator(mode="after")
    def _one_table(self) -> Self:
        if self.table and self.query:
            raise ValueError("set table or query, not both")
        return self


def file_stamp(path: Path | str) -> tuple[int, ...] | None:
    """Cheap, and new after any write, even one that puts the time of change back."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def setting(line: str) -> str:
    """Advice that says where a reading setting goes."""
    return f"set {line} in a source file"

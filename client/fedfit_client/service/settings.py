"""What a steward can set: by flag, by FEDFIT_SITE_* variable, or in a TOML file."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator
from pydantic_settings import NoDecode, SettingsConfigDict

from fedfit_client.data.loading import name_of
from fedfit_common.errors import SettingsError
from fedfit_common.paths import exists
from fedfit_common.protocol.service import TOKEN_PATTERN
from fedfit_common.service.settings import File, ServiceSettings

HOME = Path(".fedfit-site")


class SiteSettings(ServiceSettings):
    model_config = SettingsConfigDict(env_prefix="FEDFIT_SITE_")

    PATHS: ClassVar = ServiceSettings.PATHS | {"data", "state", "policy", "invitation_file"}

    port: int = Field(8100, ge=0, le=65535, description="By default that of `url`. 0 takes any.")
    data: Annotated[dict[str, Path], NoDecode] = Field({}, description="Each data set's file.")
    name: str = Field("", max_length=200, description="By default the first data set's.")
    state: Path = Field(HOME, description="By default a folder under this one, named for the site.")
    policy: File | None = Field(None, description="Without one, each study waits for approval.")
    token: str | None = Field(None, repr=False, description="One more accepted token. Not stored.")

    server: str | None = Field(None, description="The URL of the server to join.")
    invitation: str | None = Field(None, repr=False, description="The operator's one-time code.")
    invitation_file: Path | None = Field(None, description="Holds the code. The site waits for it.")
    url: str | None = Field(None, description="Where the server reaches it. Else it dials out.")

    page: bool = Field(True, description="Serve the steward's page, always on 127.0.0.1.")
    page_port: int = Field(0, ge=0, le=65535, description="0 is any free one.")

    max_body_mb: int = Field(32, ge=1, le=1024, description="The largest request.")
    max_rate: float = Field(2000, gt=0, description="Requests a second.")
    threads: int | None = Field(None, ge=1, description="For each sum. By default by data size.")
    audit_sync: bool = Field(True, description="Wait for the disk at each audit entry.")

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mb * 2**20

    @property
    def page_command(self) -> str:
        return f"fedfit site page --state {shlex.quote(str(self.state.absolute()))}"

    @classmethod
    def load(cls, file: Path | None = None, **flags: Any) -> Self:
        settings = super().load(file, **flags)
        if "data" in flags and not settings.data:  # the command takes files, and got none
            raise SettingsError("name at least one data file")
        name = settings.name or next(iter(settings.data), "")
        state = settings.state if "state" in settings.model_fields_set else _default_state(name)
        return settings.model_copy(update={"name": name, "state": state})

    @field_validator("data", mode="before")
    @classmethod
    def _name_each_file(cls, value: object) -> object:
        """From a list of FILE or NAME=FILE, or from one text that lists them as PATH does."""
        entries = str(value).split(os.pathsep) if isinstance(value, str | Path) else value
        if not isinstance(entries, list | tuple):
            return entries
        files: dict[str, Path] = {}
        for entry in map(str, entries):
            name, _, file = entry.partition("=")
            if not file or Path(entry).exists():
                name, file = name_of(Path(entry)), entry
            if name in files:
                raise ValueError(f"two data sets are called {name}; name them, as in NAME=FILE")
            files[name] = Path(file)
        return files

    @field_validator("token")
    @classmethod
    def _hard_to_guess(cls, token: str | None) -> str | None:
        if token is not None and not re.fullmatch(TOKEN_PATTERN, token):
            raise ValueError("must be 16 to 256 ASCII characters without spaces")
        return token

    @model_validator(mode="after")
    def _invitation_needs_a_server(self) -> Self:
        if (self.invitation or self.invitation_file or self.url) and not self.server:
            raise ValueError("invitation and url are for enrolling, which needs server")
        return self


def site_folders() -> list[Path]:
    """Not by `glob`, which would pass over what it may not read."""
    return sorted(p for p in HOME.iterdir() if exists(p) and p.is_dir()) if exists(HOME) else []


def _default_state(name: str) -> Path:
    """Sites started from one folder must not share their state."""
    if name:
        return HOME / name.replace("/", "_").replace("..", "__")
    folders = site_folders()
    if not folders:
        raise SettingsError(f"there is no site in {HOME}: give --state")
    if len(folders) > 1:
        raise SettingsError(f"give --state, one of: {', '.join(map(str, folders))}")
    return folders[0]

"""The server's settings. Each is also FEDFIT_SERVER_<NAME>, or a key in a TOML file."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict

from fedfit_common.service.settings import File, ServiceSettings

ADMIN_TOKEN_FILE, ADDRESS_FILE = "admin.token", "address"


class Settings(ServiceSettings):
    model_config = SettingsConfigDict(env_prefix="FEDFIT_SERVER_")

    PATHS: ClassVar = ServiceSettings.PATHS | {"state", "lead_data", "lead_policy"}

    state: Path = Field(Path("fedfit-server"), description="The server's folder.")
    database: SecretStr | None = Field(None, description="A URL. By default SQLite, in `state`.")
    admin_token: SecretStr | None = Field(
        None, min_length=16, description="The first admin token. By default one is generated."
    )
    max_runs: int = Field(32, ge=1, description="At once. More are queued.")
    max_rate: float = Field(200, gt=0, description="API calls a second, with each token.")
    attempt_seconds: float = Field(60, gt=0, description="For one reply, before asking again.")
    outage_seconds: float = Field(600, ge=0, description="For a site that is away.")
    approval_seconds: float = Field(3600, ge=0, description="For a steward's approval.")
    heartbeat_seconds: float = Field(5, gt=0, description="Between checks on each site.")
    threads: int = Field(1, ge=1, description="For each solve. Idle ones spin, and slow rounds.")
    lead_data: list[Path] = Field([], description="Data sets that the server holds, as a site.")
    lead_name: str = Field("lead", description="That site's name.")
    lead_policy: File | None = Field(None, description="That site's policy file.")

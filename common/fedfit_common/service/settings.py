"""The settings that every service has. Flags win over the environment, and that over a file."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic_settings
from pydantic import AfterValidator, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from fedfit_common.errors import SettingsError, explain
from fedfit_common.paths import exists
from fedfit_common.service.hosts import is_loopback
from fedfit_common.toml import load_toml


def _is_a_file(path: Path) -> Path:
    if not (exists(path) and path.is_file()):
        raise ValueError(f"there is no file {path}")
    return path


type File = Annotated[Path, AfterValidator(_is_a_file)]


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, env_ignore_empty=True)

    PATHS: ClassVar[frozenset[str]] = frozenset({"tls_cert", "tls_key", "ca"})
    """The settings that, in a file, are relative to that file."""

    host: str = Field("127.0.0.1", description="Beyond loopback it needs TLS.")
    port: int = Field(8000, ge=0, le=65535, description="0 takes a free one.")
    tls_cert: File | None = Field(None, description="This service's certificate, as PEM.")
    tls_key: File | None = Field(None, description="The certificate's key.")
    ca: File | None = Field(None, description="Trust this authority in place of public ones.")
    insecure: bool = Field(False, description="Allow plain HTTP beyond loopback.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="To standard error."
    )
    log_format: Literal["auto", "json", "text"] = Field("auto", description="Text on a terminal.")

    @classmethod
    def load(cls, file: Path | None = None, **flags: Any) -> Self:
        """Flags that are None were not given."""
        given = {name: value for name, value in flags.items() if value is not None}
        stored = load_toml(file.read_bytes(), dict, SettingsError, f"{file}: ") if file else {}
        for name in cls.PATHS & stored.keys():
            stored[name] = _beside(file, stored[name])
        try:
            return cls(**{**stored, **EnvSettingsSource(cls)(), **given})
        except ValidationError as error:
            raise SettingsError(explain(error)) from None
        except pydantic_settings.SettingsError as error:
            raise SettingsError(f"{error}; write lists and tables as JSON") from None

    @model_validator(mode="after")
    def _tls_beyond_loopback(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key go together")
        if not (self.tls_cert or self.insecure or is_loopback(self.host)):
            raise ValueError(
                f"listening on {self.host} needs tls_cert and tls_key (`fedfit certs` makes "
                "them), or insecure where something else secures the network"
            )
        return self

    def origin(self, port: int | None = None) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{port or self.port}"


def _beside(file: Path | None, value: object) -> object:
    if isinstance(value, dict):
        return {name: _beside(file, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_beside(file, item) for item in value]
    return file.parent / value if file and isinstance(value, str) else value

"""Every error that fedfit raises on purpose.

FedfitError
├── StudyError        the study's settings are wrong
├── DataError         the data cannot be read, or does not suit the study
├── SettingsError     a service's settings or stored state are wrong
├── BadRequest        a message breaks the protocol or a limit
│   └── TooLarge      it is larger than a service takes
├── Cancelled         the analyst stopped the run
├── ServerError       a deployed server declined a call, or could not be reached
│   ├── Unavailable   no answer came; asking again may help
│   ├── Unidentified  the token or invitation is missing, unknown or revoked
│   ├── Forbidden     the token's role may not do that
│   ├── NotFound      there is no such run, site or token
│   ├── Conflict      that cannot be done in the present state
│   └── Throttled     the caller is past a limit of rate or load
└── SiteError         one site did not answer; names it
    ├── Unreachable   no usable reply arrived; asking again may help
    │   └── Busy      the site is at a limit of its rate or load
    ├── Unauthorized  the site does not accept our credentials
    ├── Pending       the study waits for the steward's approval
    ├── Refused       the site's policy forbids the reply
    └── UnknownStudy  the site has not opened this study, as after a restart
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from typing import Any, ClassVar, Self

from pydantic import ValidationError


class FedfitError(Exception):
    """Base of the tree. `code` and `status` stand for the class on the wire."""

    code: ClassVar[str] = "error"
    status: ClassVar[int] = 400


class StudyError(FedfitError, ValueError):
    code = "study"
    status = 422


class DataError(FedfitError, ValueError):
    """The message may leave a site. `private` may quote cells, so it is shown only there."""

    code = "data"
    status = 422

    def __init__(self, message: str, private: str = "") -> None:
        super().__init__(message)
        self.private = private


class SettingsError(FedfitError, ValueError):
    code = "settings"


class BadRequest(FedfitError):
    code = "request"
    status = 422


class TooLarge(BadRequest):
    status = 413


class Cancelled(FedfitError):
    code = "cancelled"


class ServerError(FedfitError):
    code = "server"


class Unavailable(ServerError):
    status = 503


class Unidentified(ServerError):
    code = "unidentified"
    status = 401


class Forbidden(ServerError):
    code = "forbidden"
    status = 403


class NotFound(ServerError):
    code = "not_found"
    status = 404


class Conflict(ServerError):
    code = "conflict"
    status = 409


class Throttled(ServerError):
    code = "throttled"
    status = 429


class SiteError(FedfitError):
    code = "site"

    def __init__(self, site: str, cause: str) -> None:
        super().__init__(site, cause)
        self.site = site
        self.cause = cause

    def __str__(self) -> str:
        return f"site {self.site}: {self.cause}"


class Unreachable(SiteError):
    code = "unreachable"
    status = 503


class Busy(Unreachable):
    status = 429


class Unauthorized(SiteError):
    code = "unauthorized"
    status = 401


class Pending(SiteError):
    code = "pending"
    status = 409


class Rule(StrEnum):
    """The rules by which a site refuses."""

    APPROVAL = auto()
    COLUMNS = auto()
    FROZEN = auto()
    METHOD = auto()
    MASKS = auto()
    SIZE = auto()
    EXPOSURE = auto()
    EXTREME = auto()
    SHARE = auto()
    PROBING = auto()


class Refused(SiteError):
    """The cause says what the analyst can do, and never quotes the data."""

    code = "refused"
    status = 403

    def __init__(self, site: str, cause: str, rule: Rule | None = None) -> None:
        super().__init__(site, cause)
        self.rule = rule

    @classmethod
    def by(cls, rule: Rule, reason: str) -> Self:
        """Inside a site, whose door adds its name."""
        return cls("", f"{rule}: {reason}", rule)


class UnknownStudy(SiteError):
    code = "unknown_study"
    status = 404


def blame(site: str, error: FedfitError) -> FedfitError:
    """The error that a site raised, as the server should see it: naming that site."""
    if isinstance(error, DataError):
        return DataError(f"site {site}: {error}", error.private)
    if isinstance(error, StudyError):
        return StudyError(f"site {site}: {error}")
    return error if isinstance(error, SiteError) else SiteError(site, str(error))


def explain(error: ValidationError) -> str:
    """Name each wrong field and why, without quoting the input."""
    return explain_each(error.errors(include_input=False))


def explain_each(items: Iterable[Mapping[str, Any]]) -> str:
    causes = []
    for item in items:
        field = ".".join(map(str, item["loc"]))
        cause = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            cause = "there is no such key"
        causes.append(f"{field}: {cause}" if field else cause)
    return "; ".join(causes)

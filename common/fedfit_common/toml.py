"""Studies, policies, source files and settings are all TOML, and are all read here."""

import tomllib
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from fedfit_common.errors import FedfitError, explain


def load_toml[T](
    content: bytes, build: Callable[[dict[str, Any]], T], kind: type[FedfitError], prefix: str = ""
) -> T:
    """What `build` makes of the keys, or an error of this kind that starts with `prefix`."""
    try:
        return build(tomllib.loads(content.decode("utf-8-sig")))
    except ValidationError as error:
        raise kind(prefix + explain(error)) from None
    except (ValueError, RecursionError) as error:
        raise kind(f"{prefix}it is not TOML in UTF-8: {error}") from None

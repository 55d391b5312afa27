"""Short names for what must stay the same."""

import hashlib

from pydantic import BaseModel

from fedfit_common import wire


def digest(*parts: str | bytes | BaseModel) -> str:
    """SHA-256 in hexadecimal. Lengths keep the parts apart."""
    hashed = hashlib.sha256()
    for part in parts:
        data = wire.encode(part) if isinstance(part, BaseModel) else part
        data = data.encode() if isinstance(data, str) else data
        hashed.update(len(data).to_bytes(8))
        hashed.update(data)
    return hashed.hexdigest()

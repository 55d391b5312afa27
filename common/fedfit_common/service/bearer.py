"""Bearer tokens. They are long and random, so one fast hash is enough to store them safely."""

import hashlib
import secrets


def new_token(prefix: str) -> str:
    """The prefix says what a token is for, and keeps it from looking like a flag."""
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def bearer(authorization: str | None) -> str:
    """The token in an Authorization header, or "" if there is none."""
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""

"""Who may use the API and the dashboard. Only the digests of their tokens are kept."""

import logging
import threading

from sqlalchemy import Engine, insert, select, update
from sqlalchemy.exc import IntegrityError

from fedfit_common.errors import Conflict, NotFound, Unidentified
from fedfit_common.service.bearer import digest, new_token
from fedfit_server.service.records import Role, Token
from fedfit_server.service.store.tables import now, tokens

_TOKENS = select(*(tokens.c[name] for name in Token.model_fields))
_VALID = tokens.c.revoked_at.is_(None)

log = logging.getLogger(__name__)


class TokenStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._revoking = threading.Lock()

    def all(self) -> list[Token]:
        with self.engine.connect() as connection:
            rows = connection.execute(_TOKENS.order_by(tokens.c.created_at)).mappings()
            return [Token.model_validate(row) for row in rows]

    def admins(self) -> list[str]:
        return [t.name for t in self.all() if t.role == "admin" and not t.revoked_at]

    def check(self, secret: str) -> Token | None:
        query = _TOKENS.where(tokens.c.digest == digest(secret), _VALID)
        with self.engine.connect() as connection:
            row = connection.execute(query).mappings().first()
        return Token.model_validate(row) if row else None

    def identify(self, secret: str) -> Token:
        if token := self.check(secret):
            return token
        raise Unidentified("the token is unknown or revoked")

    def create(self, name: str, role: Role, secret: str | None = None) -> str:
        """Revoked names stay taken, since runs refer to them."""
        secret = secret or new_token("fedfit")
        row = {"name": name, "role": role, "created_at": now(), "digest": digest(secret)}
        try:
            with self.engine.begin() as connection:
                connection.execute(insert(tokens), row)
        except IntegrityError:
            raise Conflict(f"there is, or was, a token named {name}; choose another name") from None
        log.info("token created", extra={"holder": name, "role": role})
        return secret

    def revoke(self, name: str) -> None:
        change = update(tokens).where(tokens.c.name == name, _VALID).values(revoked_at=now())
        with self._revoking:
            if name not in (token.name for token in self.all()):
                raise NotFound(f"there is no token named {name}")
            if self.admins() == [name]:
                raise Conflict(f"{name} is the only admin token; create another first")
            with self.engine.begin() as connection:
                connection.execute(change)
        log.info("token revoked", extra={"holder": name})

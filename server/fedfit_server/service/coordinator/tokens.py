"""Who may use the API and the dashboard."""

import logging
import threading

from fedfit_common.errors import Conflict, NotFound, Unidentified
from fedfit_common.service.bearer import digest, new_token
from fedfit_server.service.records import Role, Token
from fedfit_server.service.store.tables import now
from fedfit_server.service.store.token_store import TokenStore

log = logging.getLogger(__name__)


class Tokens:
    def __init__(self, store: TokenStore) -> None:
        self._store = store
        self._revoking = threading.Lock()

    def all(self) -> list[Token]:
        return self._store.all()

    def admins(self) -> list[str]:
        return [t.name for t in self.all() if t.role == "admin" and not t.revoked_at]

    def check(self, secret: str) -> Token | None:
        return self._store.find(digest(secret))

    def identify(self, secret: str) -> Token:
        if token := self.check(secret):
            return token
        raise Unidentified("the token is unknown or revoked")

    def create(self, name: str, role: Role, secret: str | None = None) -> str:
        secret = secret or new_token("fedfit")
        if not self._store.add(Token(name=name, role=role, created_at=now()), digest(secret)):
            raise Conflict(f"there is, or was, a token named {name}; choose another name")
        log.info("token created", extra={"holder": name, "role": role})
        return secret

    def revoke(self, name: str) -> None:
        with self._revoking:
            if name not in (token.name for token in self.all()):
                raise NotFound(f"there is no token named {name}")
            if self.admins() == [name]:
                raise Conflict(f"{name} is the only admin token; create another first")
            self._store.revoke(name)
        log.info("token revoked", extra={"holder": name})

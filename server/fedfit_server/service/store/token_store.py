"""The tokens of people and programs that use the API, by their digests."""

from sqlalchemy import Engine, insert, select, update
from sqlalchemy.exc import IntegrityError

from fedfit_server.service.records import Token
from fedfit_server.service.store.tables import now, tokens

_TOKENS = select(*(tokens.c[name] for name in Token.model_fields))


class TokenStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def add(self, token: Token, digest: str) -> bool:
        """False if the name is taken. Revoked names stay taken, since runs refer to them."""
        try:
            with self.engine.begin() as connection:
                connection.execute(insert(tokens).values(**token.model_dump(), digest=digest))
        except IntegrityError:
            return False
        return True

    def find(self, digest: str) -> Token | None:
        query = _TOKENS.where(tokens.c.digest == digest, tokens.c.revoked_at.is_(None))
        with self.engine.connect() as connection:
            row = connection.execute(query).mappings().first()
        return Token.model_validate(row) if row else None

    def all(self) -> list[Token]:
        with self.engine.connect() as connection:
            rows = connection.execute(_TOKENS.order_by(tokens.c.created_at)).mappings()
            return [Token.model_validate(row) for row in rows]

    def revoke(self, name: str) -> None:
        change = update(tokens).where(tokens.c.name == name, tokens.c.revoked_at.is_(None))
        with self.engine.begin() as connection:
            connection.execute(change.values(revoked_at=now()))

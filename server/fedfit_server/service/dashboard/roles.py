"""What a route asks of whoever is signed in."""

from typing import Annotated, Any

from fastapi import Depends

from fedfit_common.service.web.sessions import Session, signed_in
from fedfit_server.service.records import Role, Token


def _at_least(role: Role) -> Any:
    async def user(session: Annotated[Session[Token], Depends(signed_in)]) -> Token:
        return session.user.require(role)

    return Depends(user)


READER, ANALYST, ADMIN = _at_least("read-only"), _at_least("analyst"), _at_least("admin")

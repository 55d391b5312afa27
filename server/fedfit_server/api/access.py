"""What routes depend on: the coordinator, and a caller whose role is high enough."""

from typing import Annotated, Any

from fastapi import Depends
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fedfit_common.errors import Forbidden, Unidentified
from fedfit_server.records import Role, Token
from fedfit_server.service import Coordinator


async def _coordinator(connection: HTTPConnection) -> Coordinator:
    coordinator: Coordinator = connection.app.state.coordinator
    return coordinator


Service = Annotated[Coordinator, Depends(_coordinator)]
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _at_least(role: Role) -> Any:
    def caller(service: Service, credentials: _Credentials) -> Token:
        if not credentials:
            raise Unidentified("a token is needed, as the header Authorization: Bearer TOKEN")
        if not (token := service.tokens.check(credentials.credentials)):
            raise Unidentified("the token is unknown or revoked")
        if not token.may(role):
            raise Forbidden(f"that needs the role {role}, and {token.name} is {token.role}")
        return token

    return Depends(caller)


READER, ANALYST, ADMIN = _at_least("read-only"), _at_least("analyst"), _at_least("admin")

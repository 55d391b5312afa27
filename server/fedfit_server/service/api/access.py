"""What routes depend on: the coordinator, and a caller whose role is high enough."""

from typing import Annotated, Any

from fastapi import Depends
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fedfit_common.errors import Unidentified
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.records import Role, Token


async def _coordinator(connection: HTTPConnection) -> Coordinator:
    coordinator: Coordinator = connection.app.state.coordinator
    return coordinator


Service = Annotated[Coordinator, Depends(_coordinator)]
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _secret(credentials: _Credentials) -> str:
    if not credentials:
        raise Unidentified("a token is needed, as the header Authorization: Bearer TOKEN")
    return credentials.credentials


Secret = Annotated[str, Depends(_secret)]


def _at_least(role: Role) -> Any:
    def caller(connection: HTTPConnection, service: Service, secret: Secret) -> Token:
        with service.throttle.guess(connection, secret):
            token = service.tokens.identify(secret)
        service.throttle.call(token.name)
        return token.require(role)

    return Depends(caller)


READER, ANALYST, ADMIN = _at_least("read-only"), _at_least("analyst"), _at_least("admin")

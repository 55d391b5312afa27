"""Routes for tokens. All need the role admin."""

from fastapi import APIRouter
from pydantic import Field

from fedfit_common.schema import Schema
from fedfit_server.service.api.access import ADMIN, Service
from fedfit_server.service.records import Name, Role, Token

router = APIRouter(prefix="/v1/tokens", tags=["tokens"], dependencies=[ADMIN])


class Grant(Schema):
    name: Name
    role: Role


class Granted(Grant):
    token: str = Field(repr=False, description="Shown once.")


@router.get("")
def list_tokens(service: Service) -> list[Token]:
    """Who holds a token, or held one. Needs the role admin."""
    return service.tokens.all()


@router.post("", status_code=201)
def create_token(grant: Grant, service: Service) -> Granted:
    """Make a token for a person or a program. Needs the role admin."""
    token = service.tokens.create(grant.name, grant.role)
    return Granted(name=grant.name, role=grant.role, token=token)


@router.delete("/{name:path}", status_code=204)
def revoke_token(name: str, service: Service) -> None:
    """Refuse this token from now on. Needs the role admin."""
    service.tokens.revoke(name)
    service.changes.notify()  # so that its event streams end

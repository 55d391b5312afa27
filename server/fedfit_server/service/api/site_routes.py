"""Routes for sites: the operator's, and the two that sites themselves call."""

from fastapi import APIRouter, WebSocket
from fastapi.requests import HTTPConnection
from pydantic import Field

from fedfit_common.errors import Throttled, Unidentified
from fedfit_common.protocol.service import DIAL_PATH, ENROL_PATH, TOKEN_PATTERN, Enrol, Enrolled
from fedfit_common.schema import Schema
from fedfit_common.service.bearer import bearer
from fedfit_server.service.api.access import ADMIN, READER, Service
from fedfit_server.service.records import INVITATION_HOURS, Invitation, Name, SiteRecord

router = APIRouter(tags=["sites"])


class Invite(Schema):
    name: Name
    hours: float = Field(INVITATION_HOURS, gt=0, le=366 * 24, description="Until it expires.")


class Register(Schema):
    name: Name
    url: str = Field(max_length=2000, examples=["https://fedfit.hospital.example:8001"])
    token: str = Field(pattern=TOKEN_PATTERN, repr=False, description="The site's own.")


@router.get("/v1/sites", dependencies=[READER])
def list_sites(service: Service) -> list[SiteRecord]:
    """Every site that is enrolled, invited or revoked, as of its latest check."""
    return service.sites.all()


@router.post("/v1/invitations", status_code=201, dependencies=[ADMIN])
def invite(request: Invite, service: Service) -> Invitation:
    """Make a one-time code for a steward to start a site with. Needs the role admin."""
    return service.sites.invite(request.name, request.hours)


@router.post("/v1/sites", status_code=201, dependencies=[ADMIN])
def register(request: Register, service: Service) -> SiteRecord:
    """Enrol a site that is already serving, or change its address. Needs the role admin."""
    return service.sites.register(request.name, request.url, request.token)


@router.delete("/v1/sites/{name:path}", status_code=204, dependencies=[ADMIN])
def revoke_site(name: str, service: Service) -> None:
    """Forget a site's credentials or invitation, and stop its runs. Needs the role admin."""
    service.sites.revoke(name)


@router.post(ENROL_PATH)
def enrol(request: Enrol, service: Service, connection: HTTPConnection) -> Enrolled:
    """Called by a site. The invitation is its credential."""
    with service.throttle.guess(connection, request.invitation):
        return Enrolled(name=service.sites.enrol(request))


@router.websocket(DIAL_PATH)
async def dial(socket: WebSocket, service: Service) -> None:
    token = bearer(socket.headers.get("authorization"))
    try:
        with service.throttle.guess(socket, token):
            attending = service.sites.caller(token).attend(socket)
    except Unidentified, Throttled:
        await socket.close()
    else:
        await attending

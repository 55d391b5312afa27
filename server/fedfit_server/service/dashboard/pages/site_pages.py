"""Inviting a site, and revoking one."""

from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter, ValidationError

from fedfit_common.errors import Conflict
from fedfit_common.service.web.rendering import redirect, render
from fedfit_common.service.web.sessions import Form, text
from fedfit_server.service.api.access import Service
from fedfit_server.service.dashboard.roles import ADMIN
from fedfit_server.service.records import Name

router = APIRouter(prefix="/sites", dependencies=[ADMIN])


@router.get("/invite")
def ask(request: Request) -> Response:
    return render(request, "invite.html", form={}, mistakes={})


@router.post("/invite")
def invite(request: Request, service: Service, form: Form) -> Response:
    try:
        invitation = service.sites.invite(TypeAdapter(Name).validate_python(text(form, "name")))
    except ValidationError:
        mistake = "a name is one line of 1 to 100 characters"
    except Conflict as error:
        mistake = str(error)
    else:
        command = invitation.command(str(request.base_url).rstrip("/"))
        return render(request, "invited.html", invitation=invitation, command=command)
    return render(request, "invite.html", 422, form=form, mistakes={"name": mistake})


@router.post("/revoke")
def revoke(request: Request, service: Service, form: Form) -> Response:
    service.sites.revoke(str(form.get("name")))
    return redirect(request, "/")

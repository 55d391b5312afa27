"""Signing in with one of the server's tokens."""

from fastapi import APIRouter, Request, Response

from fedfit_common.errors import Throttled, Unidentified
from fedfit_common.service.web.rendering import render
from fedfit_common.service.web.sessions import Form, Session, sign_in, text
from fedfit_server.service.api.access import Service

router = APIRouter()


@router.get("/login")
def ask(request: Request) -> Response:
    return render(request, "login.html", mistakes={})


@router.post("/login")
def enter(request: Request, service: Service, form: Form, next: str = "/") -> Response:
    secret = text(form, "token")
    try:
        with service.throttle.guess(request, secret):
            user = service.tokens.identify(secret)
    except (Unidentified, Throttled) as error:
        return render(request, "login.html", error.status, mistakes={"token": str(error)})
    return sign_in(request, Session(user.name, user, lambda: service.tokens.check(secret)), next)

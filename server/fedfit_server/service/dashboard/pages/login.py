"""Signing in with one of the server's tokens, and out again."""

from fastapi import APIRouter, Request, Response

from fedfit_common.errors import Throttled, Unidentified
from fedfit_server.service.api.access import Service
from fedfit_server.service.dashboard.rendering import home, redirect, render
from fedfit_server.service.dashboard.sessions import COOKIE, READER, Form, text

router = APIRouter()


@router.get("/login")
def ask(request: Request) -> Response:
    return render(request, "login.html", mistakes={})


@router.post("/login")
def sign_in(request: Request, service: Service, form: Form, next: str = "/") -> Response:
    secret = text(form, "token")
    try:
        with service.throttle.guess(request, secret):
            key = request.app.state.sessions.open(secret)
    except (Unidentified, Throttled) as error:
        return render(request, "login.html", error.status, mistakes={"token": str(error)})
    response = redirect(request, next)
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, key, path=home(request), secure=secure, httponly=True)
    return response


@router.post("/logout", dependencies=[READER])
def sign_out(request: Request) -> Response:
    request.app.state.sessions.close(request.cookies[COOKIE])
    response = redirect(request, "/login")
    response.delete_cookie(COOKIE, path=home(request))
    return response

"""Turns a template into a response. Every value is escaped unless it is already Markup."""

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

PRIVATE = {"Cache-Control": "no-store"}


def environment(package: str) -> Environment:
    """The package's templates, and the shared ones. Its base.html extends frame.html."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {"size": size, "sentence": sentence}
    return templates


def size(amount: float) -> str:
    """Of data, given in bytes."""
    for unit in ("B", "kB", "MB", "GB"):
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:,.2f} TB"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def home(request: Request) -> str:
    """The path that the application is served under, with any prefix of a reverse proxy."""
    return str(request.scope.get("root_path", ""))


def render(request: Request, template: str, status: int = 200, **values: object) -> Response:
    session = getattr(request.state, "session", None)
    found = request.app.state.templates.get_template(template)
    return HTMLResponse(found.render(values, home=home(request), session=session), status, PRIVATE)


def redirect(request: Request, path: str) -> Response:
    """Always to a page of this application, whatever `path` holds."""
    return RedirectResponse(f"{home(request)}/{path.removeprefix('/')}", 303)

"""The site's routes with their types, for FastAPI to document. `app` serves them as bytes."""

import inspect
from typing import Any, get_args

from fastapi import APIRouter, Depends
from fastapi.openapi.utils import get_openapi
from fastapi.security import HTTPBearer
from pydantic import create_model

from fedfit_common import __version__
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import PROTOCOL, Reply, Request
from fedfit_common.protocol.fitting import FittingQuestion
from fedfit_common.protocol.local import LocalFit
from fedfit_common.protocol.service import Failure
from fedfit_common.protocol.setup import SetupQuestion
from fedfit_common.protocol.status import Status

_KINDS = [*get_args(SetupQuestion.__value__), *get_args(FittingQuestion.__value__), LocalFit]
QUESTIONS = {model.model_fields["kind"].default: model for model in _KINDS}

_DESCRIPTION = f"""Sums over one site's rows, in protocol {PROTOCOL}. Open a study, then ask.
Bodies are JSON, or {wire.MEDIA_TYPE} with binary arrays; Accept chooses the reply's encoding."""


def document() -> dict[str, Any]:
    """Made on first use, since building the schemas would delay the site's start."""
    declined = {"model": Failure, "description": "Declined, for the reason in `code`."}
    router = APIRouter(
        prefix="/v1", dependencies=[Depends(HTTPBearer())], responses={"4XX": declined}
    )

    def post(name: str, body: Any, description: str | None) -> None:
        @router.post(f"/{name}", name=name, description=description, response_model=Reply)
        def route(request: body) -> None: ...

    post("exchange", Request, "One round, with questions of any kinds.")
    for kind, model in QUESTIONS.items():
        body = create_model(f"{model.__name__}Request", study=str, questions=list[model])  # type: ignore[valid-type]
        post(kind, body, inspect.getdoc(model))
    router.get("/status", name="status", response_model=Status)(lambda: None)
    return get_openapi(
        title="fedfit site", version=__version__, description=_DESCRIPTION, routes=router.routes
    )

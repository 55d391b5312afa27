"""The site's OpenAPI document, derived from the messages themselves."""

import inspect
from typing import Any, get_args, get_type_hints

from pydantic.json_schema import models_json_schema

from fedfit_client.site import Site
from fedfit_common import __version__
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import PROTOCOL, Reply, Request
from fedfit_common.protocol.fitting import FittingQuestion
from fedfit_common.protocol.local import LocalFit
from fedfit_common.protocol.service import Failure
from fedfit_common.protocol.setup import SetupQuestion

_KINDS = [*get_args(SetupQuestion.__value__), *get_args(FittingQuestion.__value__), LocalFit]
QUESTIONS = {model.model_fields["kind"].default: model for model in _KINDS}

_DESCRIPTION = f"""Sums over one site's rows, in protocol {PROTOCOL}. Open a study, then ask.
Bodies are JSON, or {wire.MEDIA_TYPE} with binary arrays; Accept chooses the reply's encoding."""
_FAILURES = {
    401: "The token is missing, wrong or revoked.",
    403: "The site's policy forbids the reply.",
    404: "The study is not open.",
    409: "The study waits for the steward's approval.",
    413: "The request is too large.",
    422: "The request is malformed, or does not suit the data.",
    429: "The site is at its limit. Ask again later.",
}

Json = dict[str, Any]


def document() -> Json:
    status = get_type_hints(Site.status)["return"]
    _, definitions = models_json_schema(
        [(model, "validation") for model in (Request, Reply, Failure, status)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = definitions["$defs"]
    paths: Json = {
        "/v1/exchange": _post("One round, with questions of any kinds.", _reference("Request"))
    }
    for kind, model in QUESTIONS.items():
        request = _narrowed(schemas["Request"], _reference(model.__name__))
        schemas[f"{model.__name__}Request"] = request
        description = inspect.getdoc(model) or ""
        paths[f"/v1/{kind}"] = _post(description, _reference(f"{model.__name__}Request"))
    paths["/v1/status"] = {"get": _operation("What the site serves.", status.__name__)}
    paths["/health"] = {"get": {"security": [], "responses": {"200": {"description": "It runs."}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "fedfit site", "version": __version__, "description": _DESCRIPTION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _narrowed(request: Json, question: Json) -> Json:
    """A plain request with one kind of question."""
    fields = {name: request["properties"][name] for name in ("protocol", "study")}
    fields["questions"] = {"type": "array", "items": question, "minItems": 1}
    return {"type": "object", "properties": fields, "required": ["study", "questions"]}


def _reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(description: str, reply: str) -> Json:
    failure = _content(_reference("Failure"))
    responses = {str(status): {"description": why} | failure for status, why in _FAILURES.items()}
    success = {"description": "The answer."} | _content(_reference(reply))
    return {"description": description, "responses": {"200": success} | responses}


def _post(description: str, request: Json) -> Json:
    body = {"required": True} | _content(request)
    return {"post": _operation(description, "Reply") | {"requestBody": body}}

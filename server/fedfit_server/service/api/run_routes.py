"""Routes for runs."""

import asyncio
from collections.abc import AsyncIterator
from functools import reduce
from operator import or_
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Field

from fedfit_common.schema import Schema
from fedfit_common.study.definition import Study
from fedfit_server.analyses.describe import TableOne
from fedfit_server.analyses.fit import Fit
from fedfit_server.analyses.registry import ANALYSES
from fedfit_server.federation.rounds import Round
from fedfit_server.results.nesting import LikelihoodRatio, likelihood_ratio
from fedfit_server.service.api.access import ADMIN, ANALYST, READER, Secret, Service
from fedfit_server.service.records import Name, Run, RunPage, RunState, Token

router = APIRouter(prefix="/v1", tags=["runs"])

Count = Annotated[int, Query(ge=0, lt=2**31)]
AnyResult = reduce(or_, (kind.result_type for kind in ANALYSES.values()))


class Rerun(Schema):
    without: list[Name] = Field([], description="Sites to leave out.")


@router.post("/runs", status_code=201)
def submit(study: Study, service: Service, caller: Annotated[Token, ANALYST]) -> Run:
    """Fit a study on its `sites`, or on all that are enrolled. Needs the role analyst."""
    return service.runs.submit(Fit(study=study), caller.name)


def _add_route(kind: Any) -> None:
    description = f"{kind.__doc__} Needs the role analyst."

    @router.post(f"/analyses/{kind.kind}", status_code=201, name=kind.kind, description=description)
    def start(analysis: kind, service: Service, caller: Annotated[Token, ANALYST]) -> Run:
        return service.runs.submit(analysis, caller.name)


for _kind in ANALYSES.values():
    _add_route(_kind)


@router.get("/runs", dependencies=[READER])
def list_runs(
    service: Service,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    offset: Count = 0,
    state: Annotated[tuple[RunState, ...], Query()] = (),
) -> RunPage:
    """The runs in any of the given states, or all."""
    return service.runs.page(limit, offset, state)


@router.get("/runs/{id}", dependencies=[READER])
def get_run(id: str, service: Service) -> Run:
    """The run as it stands."""
    return service.runs.get(id)


@router.delete("/runs/{id}", status_code=204)
def delete_run(id: str, service: Service, caller: Annotated[Token, ADMIN]) -> None:
    """Remove a run that is not active, with its rounds and result. Needs the role admin."""
    service.runs.delete(id, caller.name)


@router.get("/runs/{id}/rounds", dependencies=[READER])
def get_rounds(id: str, service: Service, after: Count = 0) -> list[Round]:
    """The stored rounds whose number is above `after`."""
    return service.runs.rounds(id, after)


@router.get(
    "/runs/{id}/events", response_class=EventSourceResponse, dependencies=[READER, Depends(get_run)]
)
async def follow(
    id: str, service: Service, secret: Secret, after: Count = 0
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events, each a JSON object with the `run` and its new `rounds`.

    The latest round comes again when it gains progress. The stream ends when the run is no
    longer active, when the token is revoked, or when the server shuts down.
    """
    async for update in service.runs.follow(id, after):
        if not await asyncio.to_thread(service.tokens.check, secret):
            return
        yield ServerSentEvent(raw_data=update.model_dump_json())


@router.get("/runs/{id}/result", response_model=AnyResult, dependencies=[READER])
def get_result(id: str, service: Service) -> Response:
    """For a fit, the saved model, which `fedfit.load` and `fedfit predict` read."""
    return Response(service.runs.result(id).model_dump_json(), media_type="application/json")


@router.get("/runs/{id}/compare/{other}", dependencies=[READER])
def compare(id: str, other: str, service: Service) -> LikelihoodRatio:
    """The likelihood-ratio test between the nested models of two runs."""
    return likelihood_ratio(service.runs.model(id), service.runs.model(other))


@router.post("/runs/{id}/cancel", dependencies=[ANALYST])
def cancel(id: str, service: Service) -> Run:
    """Stop an active run, keeping its rounds. Needs the role analyst."""
    return service.runs.cancel(id)


@router.post("/runs/{id}/resume", dependencies=[ANALYST])
def resume(id: str, service: Service) -> Run:
    """Go on with a stopped or cancelled run from its last round. Needs the role analyst."""
    return service.runs.resume(id)


@router.post("/runs/{id}/rerun", status_code=201)
def rerun(
    id: str, service: Service, caller: Annotated[Token, ANALYST], choice: Rerun | None = None
) -> Run:
    """Submit the same settings as a new study, perhaps on fewer sites. Needs the role analyst."""
    return service.runs.rerun(id, caller.name, choice.without if choice else ())


@router.post("/describe", response_model=TableOne.result_type, dependencies=[ANALYST])
def describe_now(study: Study, service: Service, by_site: bool = True) -> Any:
    """Table 1 in the reply, neither stored nor waiting for approval. Needs the role analyst."""
    return service.answer(TableOne(study=study, by_site=by_site))

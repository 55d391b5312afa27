"""The list of runs, and one run: live, steered, and with its result."""

import math
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from fedfit_common.errors import NotFound
from fedfit_common.service.web.rendering import PRIVATE, redirect, render
from fedfit_common.service.web.sessions import Form, texts
from fedfit_server.analyses.registry import analysis_of, kind_of
from fedfit_server.results import export
from fedfit_server.service.api.access import Service
from fedfit_server.service.dashboard.roles import ADMIN, ANALYST, READER
from fedfit_server.service.records import ACTIVE, RunState, Token

PAGE_SIZE = 50
BYTES_PER_NUMBER = 8

_VIEWS: dict[str, tuple[RunState, ...]] = {
    "all": (),
    "active": ACTIVE,
    "converged": ("converged", "finished"),
    "other": ("unconverged", "stopped", "failed", "cancelled"),
}

router = APIRouter(prefix="/runs")


@router.get("", dependencies=[READER])
def list_runs(
    request: Request,
    service: Service,
    view: Literal["all", "active", "converged", "other"] = "all",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    found = service.runs.page(PAGE_SIZE, (page - 1) * PAGE_SIZE, _VIEWS[view])
    pages = math.ceil(found.total / PAGE_SIZE)
    return render(request, "runs.html", found=found, view=view, page=page, pages=pages)


@router.get("/{id}", dependencies=[READER])
def show(request: Request, service: Service, id: str) -> Response:
    run = service.runs.get(id)
    analysis = analysis_of(run.analysis, run.study, run.options)
    rounds = service.runs.rounds(id, traffic=False)
    result = service.runs.result(id, rounds) if run.has_result else None
    return render(
        request,
        "run.html",
        run=run,
        rounds=rounds,
        progress=next((round.furthest for round in reversed(rounds) if round.progress), None),
        size_name=analysis.size_name(result),
        usage=service.runs.usage(id),
        kept=run.extent and BYTES_PER_NUMBER * run.extent[0] * (run.extent[1] + 1),
        figures=analysis.figures(result, rounds),
        summary=result and analysis.show(result).html(),
        downloads=analysis.downloads if result else {},
        study=export.study_toml(analysis.study),
    )


@router.get("/{id}/{file}", dependencies=[READER])
def download(service: Service, id: str, file: str) -> Response:
    if not (found := kind_of(service.runs.get(id).analysis).downloads.get(file)):
        raise NotFound(f"run {id} has no such file")
    # The run exists, so its id is safe in a header. A study's name would not be.
    attachment = {"Content-Disposition": f'attachment; filename="fedfit-{id}-{file}"'}
    return Response(
        found.write(service.runs.result(id)), 200, PRIVATE | attachment, found.media_type
    )


@router.post("/{id}/cancel", dependencies=[ANALYST])
def cancel(request: Request, service: Service, id: str) -> Response:
    return redirect(request, f"/runs/{service.runs.cancel(id).id}")


@router.post("/{id}/resume", dependencies=[ANALYST])
def resume(request: Request, service: Service, id: str) -> Response:
    return redirect(request, f"/runs/{service.runs.resume(id).id}")


@router.post("/{id}/delete")
def delete(request: Request, service: Service, id: str, user: Annotated[Token, ADMIN]) -> Response:
    service.runs.delete(id, user.name)
    return redirect(request, "/runs")


@router.post("/{id}/rerun")
def rerun(
    request: Request, service: Service, id: str, user: Annotated[Token, ANALYST], form: Form
) -> Response:
    run = service.runs.rerun(id, user.name, texts(form, "without"))
    return redirect(request, f"/runs/{run.id}")

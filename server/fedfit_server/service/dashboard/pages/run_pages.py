"""The list of runs, and one run: live, steered, and with its result."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from fedfit_common.structures import structure_of
from fedfit_common.study.definition import Study
from fedfit_server.results import export, plots
from fedfit_server.results.report import report
from fedfit_server.results.result import Result
from fedfit_server.results.summary import Summary
from fedfit_server.service.api.access import Service
from fedfit_server.service.dashboard.rendering import PRIVATE, redirect, render
from fedfit_server.service.dashboard.sessions import ADMIN, ANALYST, READER, Form, texts
from fedfit_server.service.records import ACTIVE, RunState, Token

PAGE_SIZE = 50
BYTES_PER_NUMBER = 8

_VIEWS: dict[str, tuple[RunState, ...]] = {
    "all": (),
    "active": ACTIVE,
    "converged": ("converged",),
    "other": ("unconverged", "stopped", "failed", "cancelled"),
}
_DOWNLOADS: dict[str, tuple[str, Callable[[Result], str]]] = {
    "model.json": ("application/json", Result.model_dump_json),
    "coefficients.csv": ("text/csv", export.to_csv),
    "report.html": ("text/html", report),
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
    study = Study.parse(run.study)
    if result := service.runs.result(id, traffic=False) if run.has_result else None:
        rounds, figures = result.rounds, plots.figures(result)
    else:
        rounds = service.runs.rounds(id, traffic=False)
        figures = {}
        if any(round.progress for round in rounds):  # so the penalty suits the data
            penalty = study.penalty_for(study.structure or structure_of((1, 1)))
            figures["convergence"] = plots.convergence(rounds, penalty is not None)
    return render(
        request,
        "run.html",
        run=run,
        rounds=rounds,
        progress=next((round.furthest for round in reversed(rounds) if round.progress), None),
        is_matrix=len(result.shape) == 2 if result else bool(run.study["matrix"]),
        usage=service.runs.usage(id),
        kept=run.extent and BYTES_PER_NUMBER * run.extent[0] * (run.extent[1] + 1),
        figures=figures,
        summary=result and Summary(result).html(),
        study=export.study_toml(study),
    )


@router.get("/{id}/{file}", dependencies=[READER])
def download(
    service: Service, id: str, file: Literal["model.json", "coefficients.csv", "report.html"]
) -> Response:
    result, (media_type, write) = service.runs.result(id), _DOWNLOADS[file]
    # The run exists, so its id is safe in a header. A study's name would not be.
    attachment = {"Content-Disposition": f'attachment; filename="fedfit-{id}-{file}"'}
    return Response(write(result), headers=PRIVATE | attachment, media_type=media_type)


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

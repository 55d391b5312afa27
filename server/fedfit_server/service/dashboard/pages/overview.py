"""The page that an operator keeps open: every site, and the runs of the moment."""

from fastapi import APIRouter, Request, Response

from fedfit_common.service.web.rendering import render
from fedfit_server.service.api.access import Service
from fedfit_server.service.dashboard.roles import READER
from fedfit_server.service.records import ACTIVE

MAX_ACTIVE = 20
MAX_RECENT = 6

router = APIRouter()


@router.get("/", dependencies=[READER])
def overview(request: Request, service: Service) -> Response:
    active, latest = service.runs.page(MAX_ACTIVE, states=ACTIVE), service.runs.page(MAX_RECENT)
    runs = {run.id: run for run in active.runs + latest.runs}
    return render(
        request,
        "overview.html",
        sites=service.sites.all(),
        runs=list(runs.values()),
        active=active.total,
        waiting=service.runs.page(0, states=["waiting"]).total,
        total=latest.total,
    )

"""Routes for monitoring."""

from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from fedfit_server.service.api.access import READER, Service
from fedfit_server.service.records import RunState

router = APIRouter(tags=["monitoring"])


@router.get("/health")
def health(service: Service) -> dict[str, str]:
    """200 if the server can reach its database, and 503 if not. Needs no token."""
    service.store.ping()
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse, dependencies=[READER])
def metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    present = CollectorRegistry()
    runs = Gauge("fedfit_runs", "Stored runs.", ["state"], registry=present)
    up = Gauge("fedfit_site_up", "1 if the site answers.", ["site"], registry=present)
    latency = Gauge(
        "fedfit_site_latency_seconds", "Of the latest check.", ["site"], registry=present
    )
    counts = service.store.runs.counts()
    for state in get_args(RunState):
        runs.labels(state).set(counts.get(state, 0))
    for site in service.sites.all():
        if site.state in ("online", "away"):
            up.labels(site.name).set(site.state == "online")
        if site.latency is not None:
            latency.labels(site.name).set(site.latency)
    return Response(generate_latest() + generate_latest(present), media_type=CONTENT_TYPE_LATEST)

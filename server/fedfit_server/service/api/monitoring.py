"""Routes for monitoring."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from fedfit_server.service.api.access import READER, Service
from fedfit_server.service.coordinator import Coordinator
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
    text = generate_latest(REGISTRY) + generate_latest(_Present(service))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@dataclass
class _Present:
    """Measures runs and sites when asked."""

    service: Coordinator

    def collect(self) -> Iterator[Metric]:
        counts = self.service.store.runs.counts()
        runs = GaugeMetricFamily("fedfit_runs", "Stored runs.", labels=["state"])
        for state in get_args(RunState):
            runs.add_metric([state], counts.get(state, 0))
        up = GaugeMetricFamily("fedfit_site_up", "1 if the site answers.", labels=["site"])
        latency = GaugeMetricFamily(
            "fedfit_site_latency_seconds", "Of the latest check.", labels=["site"]
        )
        for site in self.service.sites.all():
            if site.state in ("online", "away"):
                up.add_metric([site.name], site.state == "online")
            if site.latency is not None:
                latency.add_metric([site.name], site.latency)
        yield from (runs, up, latency)

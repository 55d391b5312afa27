"""The REST API."""

from fastapi import APIRouter

from fedfit_server.service.api import health, runs, sites, tokens
from fedfit_server.service.records import Fault

router = APIRouter(responses={"4XX": {"model": Fault, "description": "The call was declined."}})
for _part in (runs, sites, tokens, health):
    router.include_router(_part.router)

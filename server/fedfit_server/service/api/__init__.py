"""The REST API."""

from fastapi import APIRouter

from fedfit_common.protocol.service import Failure
from fedfit_server.service.api import monitoring, run_routes, site_routes, token_routes

router = APIRouter(responses={"4XX": {"model": Failure, "description": "The call was declined."}})
for _part in (run_routes, site_routes, token_routes, monitoring):
    router.include_router(_part.router)

"""What a caller can find out before starting a run."""

from typing import Any

from fastapi import Response

from planrail.server.auth.permissions import READ, START
from planrail.server.middleware import json_response
from planrail.server.routes.common import Served, Who, page, router
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Submission

routes = router("runs")

_Object = dict[str, Any]


@routes.get("/tools", response_model=responses.Page[_Object])
async def list_tools(service: Served, caller: Who) -> Response:
    """The tools that the caller's runs may use."""
    caller.require(READ, START)
    return json_response(page(service.tools(caller), None))


@routes.post("/previews", response_model=responses.Preview)
async def preview(service: Served, caller: Who, body: Submission) -> Response:
    """Check a plan, or make one and check it. No tool is called, and nothing is stored."""
    return json_response(await service.preview(caller, body))


@routes.post("/dry-runs", response_model=_Object)
async def dry_run(service: Served, caller: Who, body: Submission) -> Response:
    """Predict each step."""
    return json_response(await service.dry_run(caller, body))

"""The parts of a run that its page in the console shows."""

from typing import Annotated, Any

from fastapi import Header, Request, Response

from planrail.server import overview
from planrail.server.changes import changes
from planrail.server.middleware import json_response
from planrail.server.routes.common import Served, Who, page, router
from planrail.server.routes.streams import EVENT_STREAM, event_stream
from planrail.server.schemas import responses

routes = router("runs")

_Object = dict[str, Any]


@routes.get("/runs/{id}/overview", response_model=_Object)
async def get_overview(service: Served, caller: Who, id: str) -> Response:
    """The graph with its critical path, the timeline and the budget."""
    history, state = service.read(service.find(caller, id).id)
    return json_response(overview.overview(history, state) | {"problem": service.problem(state)})


@routes.get("/runs/{id}/versions", response_model=responses.Page[_Object])
async def get_versions(service: Served, caller: Who, id: str) -> Response:
    """Each version of the plan, and what it changed."""
    return json_response(page(overview.versions(service.history(caller, id)), None))


@routes.get("/runs/{id}/steps/{step:path}", response_model=_Object)
async def get_step(service: Served, caller: Who, id: str, step: str) -> Response:
    return json_response(overview.step_detail(service.state(service.find(caller, id).id), step))


@routes.get("/runs/{id}/changes", response_class=Response, responses={200: {"content": EVENT_STREAM}})
async def watch_run(
    request: Request, service: Served, caller: Who, id: str, last_event_id: Annotated[str, Header()] = ""
) -> Response:
    """An empty event whenever the run has changed, even after its end. Connect again when the stream ends."""
    return event_stream(request, changes(service, service.find(caller, id).id, last_event_id))

"""The parts of a run that its page in the console shows."""

from typing import Annotated, Any

from fastapi import Header, Query, Request, Response

from planrail.core.state import RunState
from planrail.core.state.transitions import Effect, TaskState
from planrail.journal.records import History
from planrail.server import effects, overview, step_details
from planrail.server.changes import changes, mark_of
from planrail.server.middleware import json_response
from planrail.server.reading import read_run, run_response
from planrail.server.routes.common import Cursor, Limit, Served, Who, page, router
from planrail.server.routes.streams import EVENT_STREAM, event_stream
from planrail.server.schemas import responses

routes = router("runs")

_Object = dict[str, Any]


@routes.get("/runs/{id}/overview", response_model=_Object)
async def get_overview(service: Served, caller: Who, id: str, timeline: bool = True) -> Response:
    """The graph with its critical path, the timeline, the effects by step, and the budget."""
    run = service.find(caller, id).id
    mark = mark_of(service, run)

    def build(history: History, state: RunState) -> _Object:
        shown = overview.overview(history, state, with_timeline=timeline)
        return shown | {"problem": service.problem(state), "mark": mark}

    return await run_response(service, run, build)


@routes.get("/runs/{id}/values", response_model=_Object)
async def get_values(service: Served, caller: Who, id: str) -> Response:
    """Its inputs and output, whole."""
    return await run_response(service, service.find(caller, id).id, lambda _, state: overview.inputs_and_output(state))


@routes.get("/runs/{id}/versions", response_model=responses.Page[_Object])
async def get_versions(service: Served, caller: Who, id: str) -> Response:
    """Each version of the plan, and what it changed."""
    run = service.find(caller, id).id
    return await run_response(service, run, lambda history, _: page(overview.versions(history), None))


@routes.get("/runs/{id}/steps/{step:path}", response_model=_Object)
async def get_step(service: Served, caller: Who, id: str, step: str, items: bool = True) -> Response:
    run = service.find(caller, id).id
    return await run_response(service, run, lambda _, state: step_details.step_detail(state, step, with_items=items))


@routes.get("/runs/{id}/items/{step:path}", response_model=responses.Page[_Object])
async def list_items(
    service: Served,
    caller: Who,
    id: str,
    step: str,
    only: Annotated[TaskState | None, Query(alias="state")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """A step's items, failed ones first, or the steps of an item's body. Long values are abridged."""
    run = service.find(caller, id).id
    return await run_response(service, run, lambda _, state: step_details.parts(state, step, only, limit, cursor or 0))


@routes.get("/runs/{id}/effects", response_model=responses.Page[_Object])
async def list_effects(
    service: Served,
    caller: Who,
    id: str,
    step: str,
    tool: str,
    effect: Effect,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """The calls of one of the overview's `effects`, oldest first."""
    run, group = service.find(caller, id).id, (step, tool, effect)
    return await run_response(service, run, lambda _, state: effects.members(state, group, limit, cursor or 0))


@routes.get("/runs/{id}/rollback", response_model=responses.Page[_Object])
async def preview_rollback(service: Served, caller: Who, id: str) -> Response:
    """What a rollback by the caller would undo, ask about and leave, by step."""
    run = service.find(caller, id).id
    found = await read_run(service, run, lambda _, state: effects.rollback_preview(state, caller.principal))
    return json_response(page(found, None))


@routes.get("/runs/{id}/changes", response_class=Response, responses={200: {"content": EVENT_STREAM}})
async def watch_run(
    request: Request, service: Served, caller: Who, id: str, last_event_id: Annotated[str, Header()] = ""
) -> Response:
    """An empty event whenever the run has changed, even after its end. Connect again when the stream ends."""
    return event_stream(request, changes(service, service.find(caller, id).id, last_event_id))

"""Starting, reading and steering runs."""

from itertools import islice
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Header, Query, Request, Response

from planrail.plans.definitions import is_part_of
from planrail.runtime.events import EventFeed
from planrail.runtime.replay import replay
from planrail.server.event_stream import event_json
from planrail.server.middleware import json_response
from planrail.server.routes.common import Cursor, Served, Who, page, router
from planrail.server.routes.streams import EVENT_STREAM, event_stream
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Amendment, OutsideEvent, Submission

routes = router("runs")

_Key = Annotated[str | None, Header(min_length=1, max_length=255, description="A repeat gets the first run back.")]
_Object = dict[str, Any]


@routes.post("/runs", response_model=responses.Run, status_code=201, responses={200: {"model": responses.Run}})
async def start_run(
    request: Request, service: Served, caller: Who, body: Submission, idempotency_key: _Key = None
) -> Response:
    """Answers once the run is on disk. The run goes on from there."""
    return _started(request, service, *await service.start(caller, body, idempotency_key))


def _started(request: Request, service: Served, id: str, is_new: bool) -> Response:
    location = f"{quote(request.scope.get('root_path', ''))}/v1/runs/{id}"
    return json_response(service.shown(id), 201 if is_new else 200, {"Location": location})


@routes.get("/runs/{id}", response_model=responses.Run)
async def get_run(service: Served, caller: Who, id: str) -> Response:
    return json_response(service.shown(service.find(caller, id).id))


@routes.get(
    "/runs/{id}/events",
    response_class=Response,
    responses={200: {"content": EVENT_STREAM}},
)
async def follow_run(
    request: Request, service: Served, caller: Who, id: str, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> Response:
    """Server-sent events, from the start or from after `Last-Event-ID`. The stream ends with the run."""
    shared, run = request.app.state, service.find(caller, id)
    events = shared.streams.follow(
        run.id, last_event_id, lambda: shared.identities.identify(request.headers["authorization"])
    )
    return event_stream(request, events)


@routes.get("/runs/{id}/log", response_model=responses.Page[responses.Event])
async def get_log(
    service: Served,
    caller: Who,
    id: str,
    step: str | None = None,
    limit: Annotated[int, Query(ge=1, le=5000)] = 1000,
    cursor: Cursor = None,
) -> Response:
    """The events so far, oldest first."""
    events = map(event_json, EventFeed(cursor or 0).read(service.history(caller, id).turns))
    wanted = (it for it in events if step is None or is_part_of(it["step"], step))
    found = list(islice(wanted, limit + 1))
    return json_response(page(found[:limit], found[limit - 1]["id"] if len(found) > limit else None))


@routes.get("/runs/{id}/replay", response_model=_Object)
async def replay_run(service: Served, caller: Who, id: str) -> Response:
    """Whether the journal gives the same decisions again."""
    found = replay(service.history(caller, id).turns)
    return json_response({name: found.get(name) for name in ("identical", "turns", "differs_at")})


@routes.post("/runs/{id}/cancel", response_model=responses.Run)
async def cancel_run(service: Served, caller: Who, id: str) -> Response:
    """Nothing is undone."""
    return json_response(await service.cancel(caller, id))


@routes.post("/runs/{id}/resume", response_model=responses.Run)
async def resume_run(service: Served, caller: Who, id: str) -> Response:
    """Continue a run, and look again at what its open approvals rest on."""
    return json_response(await service.resume(caller, id))


@routes.post("/runs/{id}/rollback", response_model=responses.Run)
async def roll_back_run(service: Served, caller: Who, id: str) -> Response:
    """Start to undo what an ended run did."""
    return json_response(await service.rollback(caller, id))


@routes.post(
    "/runs/{id}/retry", response_model=responses.Run, status_code=201, responses={200: {"model": responses.Run}}
)
async def retry_run(request: Request, service: Served, caller: Who, id: str) -> Response:
    """Start a run that takes over what a failed one did, and does the rest. A repeat gets that same run."""
    return _started(request, service, *await service.retry(caller, id))


@routes.post("/events", response_model=responses.Delivery)
async def send_event(service: Served, caller: Who, body: OutsideEvent) -> Response:
    """Give an event to each of the tenant's open runs that waits for it, or comes to."""
    return json_response({"waiting": await service.signal(caller, body)})


@routes.post("/runs/{id}/amend", response_model=responses.Run)
async def amend_run(service: Served, caller: Who, id: str, body: Amendment) -> Response:
    return json_response(await service.amend(caller, id, body))

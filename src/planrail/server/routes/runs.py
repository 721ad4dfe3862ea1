"""Starting, reading and steering runs."""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Header, Query, Request, Response

from planrail.core.state import RunState
from planrail.journal.records import History
from planrail.runtime.replay import replay
from planrail.server.auth.permissions import CONTROL
from planrail.server.errors import ApiError
from planrail.server.middleware import json_response
from planrail.server.reading import log_response, run_response, shown_response, warm
from planrail.server.routes.common import Cursor, Served, Who, page, router
from planrail.server.routes.streams import EVENT_STREAM, event_stream
from planrail.server.run_log import LONGEST_LINE, MOST_LINES, RunLog, log_entry
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Amendment, OutsideEvent, Submission

routes = router("runs")

_Key = Annotated[str | None, Header(min_length=1, max_length=255, description="A repeat gets the first run back.")]
_Object = dict[str, Any]
_WHOLE = f"If false, a line is cut after {LONGEST_LINE:,} characters, and an event after {MOST_LINES} lines."


# Clients that are generated from the OpenAPI document go by these two names.
class Event(responses.Event):
    cut: bool = False


class Page_Event_(responses.Page[Event]):
    previous: int | None  # to pass as `before`, if there are earlier events
    total: int


@routes.post("/runs", response_model=responses.Run, status_code=201, responses={200: {"model": responses.Run}})
async def start_run(
    request: Request, service: Served, caller: Who, body: Submission, idempotency_key: _Key = None
) -> Response:
    """Answers once the run is on disk. The run goes on from there."""
    return await _started(request, service, *await service.start(caller, body, idempotency_key))


async def _started(request: Request, service: Served, id: str, is_new: bool) -> Response:
    location = f"{quote(request.scope.get('root_path', ''))}/v1/runs/{id}"
    return await shown_response(service, id, 201 if is_new else 200, {"Location": location})


async def _warm(service: Served, caller: Who, id: str, *, own_will_do: bool = True) -> None:
    await warm(service, service.find(caller, id, CONTROL, own_will_do=own_will_do).id)


@routes.get("/runs/{id}", response_model=responses.Run)
async def get_run(service: Served, caller: Who, id: str) -> Response:
    return await shown_response(service, service.find(caller, id).id)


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


@routes.get("/runs/{id}/log", response_model=Page_Event_)
async def get_log(
    service: Served,
    caller: Who,
    id: str,
    step: str | None = None,
    limit: Annotated[int, Query(ge=1, le=5000)] = 1000,
    cursor: Cursor = None,
    last: Annotated[int | None, Query(ge=1, le=5000, description="The latest so many, in place of `limit`.")] = None,
    before: Annotated[int | None, Query(ge=0, le=2**53, description="`previous`, from the page after.")] = None,
    whole: Annotated[bool, Query(description=_WHOLE)] = True,
) -> Response:
    """The events so far. Each page is oldest first, whichever way you page."""
    run, is_backwards = service.find(caller, id), last is not None or before is not None
    if is_backwards and cursor is not None:
        raise ApiError(422, "cursor pages forwards, and last and before page backwards.", "Give one or the other.")

    def build(log: RunLog) -> _Object:
        events, earlier, total = (
            log.before(before, last or limit, step) if is_backwards else log.after(cursor or 0, limit, step)
        )
        return page(
            [log_entry(event, whole=whole) for event in events],
            events[-1].id if events and earlier + len(events) < total else None,
            previous=events[0].id if events and earlier else None,
            total=total,
        )

    return await log_response(service, run.id, build)


@routes.get("/runs/{id}/replay", response_model=_Object)
async def replay_run(service: Served, caller: Who, id: str) -> Response:
    """Whether the journal gives the same decisions again."""

    def build(history: History, _: RunState) -> _Object:
        found = replay(history.turns)
        return {name: found.get(name) for name in ("identical", "turns", "differs_at")}

    return await run_response(service, service.find(caller, id).id, build)


@routes.post("/runs/{id}/cancel", response_model=responses.Run)
async def cancel_run(service: Served, caller: Who, id: str) -> Response:
    """Nothing is undone."""
    await _warm(service, caller, id)
    await service.cancel(caller, id)
    return await shown_response(service, id)


@routes.post("/runs/{id}/resume", response_model=responses.Run)
async def resume_run(service: Served, caller: Who, id: str) -> Response:
    """Continue a run, and look again at what its open approvals rest on."""
    await _warm(service, caller, id)
    await service.resume(caller, id)
    return await shown_response(service, id)


@routes.post("/runs/{id}/rollback", response_model=responses.Run)
async def roll_back_run(service: Served, caller: Who, id: str) -> Response:
    """Start to undo what an ended run did."""
    await _warm(service, caller, id, own_will_do=False)
    await service.rollback(caller, id)
    return await shown_response(service, id)


@routes.post(
    "/runs/{id}/retry", response_model=responses.Run, status_code=201, responses={200: {"model": responses.Run}}
)
async def retry_run(request: Request, service: Served, caller: Who, id: str) -> Response:
    """Start a run that takes over what a failed one did, and does the rest. A repeat gets that same run."""
    await _warm(service, caller, id)
    return await _started(request, service, *await service.retry(caller, id))


@routes.post("/events", response_model=responses.Delivery)
async def send_event(service: Served, caller: Who, body: OutsideEvent) -> Response:
    """Give an event to each of the tenant's open runs that waits for it, or comes to."""
    return json_response({"waiting": await service.signal(caller, body)})


@routes.post("/runs/{id}/amend", response_model=responses.Run)
async def amend_run(service: Served, caller: Who, id: str, body: Amendment) -> Response:
    await _warm(service, caller, id)
    await service.amend(caller, id, body)
    return await shown_response(service, id)

"""A conversation's transcript. Its id is in the query, since any ending of a path could be part of an id."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict

from planrail.core.state import RunState
from planrail.journal.records import History
from planrail.server import conversations, transcript
from planrail.server.changes import mark_of
from planrail.server.reading import run_response
from planrail.server.routes.common import Cursor, Limit, Served, Who
from planrail.server.schemas import responses
from planrail.server.transcript_order import Kind

routes = APIRouter()  # part of the conversations' routes

_Id = Annotated[str, Query(description="The conversation's id.")]


class TranscriptEntry(BaseModel):
    """Its other fields depend on its kind."""

    model_config = ConfigDict(extra="allow")
    number: int
    kind: Kind
    at: float
    requests: list[dict[str, Any]]


class Transcript(responses.Page[TranscriptEntry]):
    id: str
    run: str
    state: Literal["pending", "planning", "executing", "waiting_human", "failed"]
    cancelled: bool
    requester: str
    created: float
    watch_only: bool
    is_undoing: bool
    open_requests: int
    waits_for: list[dict[str, Any]]
    version: int
    total: int
    problem: str | None
    mark: str


@routes.get("/transcript", response_model=Transcript)
async def get_transcript(
    service: Served,
    caller: Who,
    conversation: _Id,
    limit: Limit = 50,
    cursor: Cursor = None,
    first: Annotated[int, Query(ge=1, le=2**53, description="No entry with a lower number.")] = 1,
    since: Annotated[int | None, Query(ge=0, description="A reply's `version`: what may have changed since.")] = None,
) -> Response:
    """The latest entries, oldest first, and with `cursor` those before it. Large values are abridged."""
    run = conversations.find(service, caller, conversation).id
    mark = mark_of(service, run)

    def build(history: History, state: RunState) -> dict[str, Any]:
        shown = transcript.transcript_page(history, state, limit=limit, cursor=cursor, first=first, since=since)
        return shown | {"problem": service.problem(state), "mark": mark}

    return await run_response(service, run, build)


@routes.get("/transcript/{number}", response_model=TranscriptEntry)
async def get_transcript_entry(service: Served, caller: Who, conversation: _Id, number: int) -> Response:
    """One entry, with nothing abridged."""
    run = conversations.find(service, caller, conversation).id
    return await run_response(service, run, lambda history, state: transcript.whole_entry(history, state, number))

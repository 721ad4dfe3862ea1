"""Conversations: calls for an agent in another process or language, and messages for Planrail's own."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Query, Request, Response

from planrail.core.chat.view import Turn
from planrail.core.conversation.outcome import CallOutcome
from planrail.journal.conversation_list import ConversationList
from planrail.models.files import as_content
from planrail.runtime.chat import engine as chat
from planrail.runtime.chat.events import TurnEnded, TurnEvent
from planrail.runtime.conversations.conversation import Conversation, message_of
from planrail.runtime.supervisor import SERVICE
from planrail.server import conversations
from planrail.server.auth.permissions import ASSERT, Caller
from planrail.server.middleware import json_response
from planrail.server.reading import run_response
from planrail.server.routes import transcripts
from planrail.server.routes.common import Cursor, Limit, Served, Who, page, router
from planrail.server.routes.streams import EVENT_STREAM, event_stream
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Call, Message, Resumption, UserMessage
from planrail.server.service import Service
from planrail.server.turn_streams import TurnStream

routes = router("conversations")
routes.include_router(transcripts.routes)


# Clients that are generated from the OpenAPI document go by these two names.
class ConversationSummary(responses.ConversationSummary):
    cancelled: bool
    last_active: float
    open_requests: int
    waits_for: list[dict[str, Any]]


class Page_ConversationSummary_(responses.Page[ConversationSummary]):
    waiting: int


@routes.get("/conversations", response_model=Page_ConversationSummary_)
async def list_conversations(
    service: Served,
    caller: Who,
    search: Annotated[str | None, Query(max_length=200, description="In the id or the requester.")] = None,
    waiting: Annotated[bool, Query(description="Only those with an open request.")] = False,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Newest first. `waiting` in the reply counts the matches that have an open request, on any page."""
    matches = ConversationList(service.journal.index, caller.tenant, caller.sees_only(), search)
    found, following = matches.page(limit, cursor, waiting=waiting)
    return json_response(page([*map(conversations.listed, found)], following, waiting=matches.count_waiting()))


@routes.post("/conversations/{id:path}/calls", response_model=CallOutcome)
async def call(service: Served, caller: Who, id: str, body: Call) -> Response:
    """Make a call if the gate lets it. A denial, a failure and a wait for a person are outcomes too, and so 200."""
    with conversations.opened(service, caller, id) as conversation:
        outcome = await conversation.call(body.tool, body.arguments, key=body.key, wait=body.wait)
    return json_response(outcome.to_dict())


_TURN_OR_EVENTS: dict[int | str, dict[str, Any]] = {200: {"content": EVENT_STREAM}}


@routes.post("/conversations/{id:path}/messages", response_model=Turn, responses=_TURN_OR_EVENTS)
async def send_message(request: Request, service: Served, caller: Who, id: str, body: Message) -> Response:
    """Give Planrail's agent a message. With `Accept: text/event-stream`, the reply comes as it is written."""
    return await _take_turn(request, service, caller, id, body)


@routes.post("/conversations/{id:path}/resume", response_model=Turn, responses=_TURN_OR_EVENTS)
async def resume_conversation(
    request: Request, service: Served, caller: Who, id: str, body: Resumption | None = None
) -> Response:
    """Follow the latest turn to its end, or try again after a model's outage. It streams as a message does."""
    return await _take_turn(request, service, caller, id, body or Resumption())


async def _take_turn(request: Request, service: Service, caller: Caller, id: str, body: Resumption) -> Response:
    """The service keeps the turn going, whatever becomes of the caller."""
    shared, streams = request.app.state, "text/event-stream" in request.headers.get("accept", "")

    async def events() -> AsyncIterator[TurnEvent]:
        with conversations.opened(service, caller, id, for_messages=True) as conversation:
            message = replace(_message(conversation, body), host=SERVICE)
            async for event in service.coordinator.conversations.chat.follow(conversation, message, streams=streams):
                yield event

    if not streams:
        (ended,) = [event async for event in events() if isinstance(event, TurnEnded)]
        return json_response(ended.turn.to_dict())
    shared.streams.require_room(caller.key)
    stream = TurnStream(events(), outlives_its_reader=isinstance(body, Message))
    await stream.begin()
    return event_stream(request, stream.frames(lambda: shared.identities.identify(request.headers["authorization"])))


def _message(conversation: Conversation, body: Resumption) -> chat.Message:
    if not isinstance(body, Message):
        return message_of(conversation, None, (), None, None, body.wait)
    files = [as_content(file.model_dump()) for file in body.files]
    return message_of(conversation, body.text, files, body.key, None, body.wait)


@routes.post("/conversations/{id:path}/user-messages", status_code=204)
async def record_user_message(service: Served, caller: Who, id: str, body: UserMessage) -> Response:
    """Record what the agent's user said. It lifts rejections, and approvers see which arguments came from it."""
    caller.require(ASSERT)  # an agent that holds its own token must not speak for its user
    with conversations.opened(service, caller, id) as conversation:
        await conversation.user_said(body.text, key=body.key)
    return Response(status_code=204)


@routes.get("/conversations/{id:path}", response_model=responses.Conversation)
async def get_conversation(service: Served, caller: Who, id: str) -> Response:
    """Its calls and turns, in order, and its open requests."""
    found = conversations.find(service, caller, id)
    return await run_response(service, found.id, lambda _, state: conversations.describe(found, state))

"""Conversations, for an agent in another process or language."""

from fastapi import Response

from planrail.core.conversation.outcome import CallOutcome
from planrail.server import conversations
from planrail.server.auth.permissions import ASSERT
from planrail.server.middleware import json_response
from planrail.server.routes.common import Cursor, Limit, Served, Who, page, router
from planrail.server.schemas import responses
from planrail.server.schemas.requests import Call, UserMessage

routes = router("conversations")


@routes.get("/conversations", response_model=responses.Page[responses.ConversationSummary])
async def list_conversations(service: Served, caller: Who, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """Newest first."""
    runs, following = service.journal.index.conversations(caller.tenant, caller.sees_only(), limit, cursor)
    return json_response(page([*map(conversations.summary, runs)], following))


@routes.post("/conversations/{id:path}/calls", response_model=CallOutcome)
async def call(service: Served, caller: Who, id: str, body: Call) -> Response:
    """Make a call if the gate lets it. A denial, a failure and a wait for a person are outcomes too, and so 200."""
    with conversations.opened(service, caller, id) as conversation:
        outcome = await conversation.call(body.tool, body.arguments, key=body.key, wait=body.wait)
    return json_response(outcome.to_dict())


@routes.post("/conversations/{id:path}/user-messages", status_code=204)
async def record_user_message(service: Served, caller: Who, id: str, body: UserMessage) -> Response:
    """Record what the agent's user said. It lifts rejections, and approvers see which arguments came from it."""
    caller.require(ASSERT)  # an agent that holds its own token must not speak for its user
    with conversations.opened(service, caller, id) as conversation:
        await conversation.user_said(body.text, key=body.key)
    return Response(status_code=204)


@routes.get("/conversations/{id:path}", response_model=responses.Conversation)
async def get_conversation(service: Served, caller: Who, id: str) -> Response:
    """Its calls, in order, and its open requests."""
    return json_response(conversations.describe(service, caller, id))

"""Who may use which conversation over HTTP, and how one is shown."""

import contextlib
from collections.abc import Iterator
from typing import Any

from planrail.core.chat.progress import chat_of
from planrail.core.chat.view import turn_view
from planrail.core.state import RunState
from planrail.core.view import plain, view
from planrail.errors import Refused
from planrail.journal.conversation_list import ListedConversation
from planrail.journal.records import RunSummary, conversation_id
from planrail.runtime.conversations.conversation import Conversation, default_of_proxy, run_of_conversation
from planrail.server.auth.permissions import ASSERT, START, Caller
from planrail.server.errors import ApiError, not_found
from planrail.server.service import Service

_MOST_LISTED = 3


@contextlib.contextmanager
def opened(service: Service, caller: Caller, id: str, *, for_messages: bool = False) -> Iterator[Conversation]:
    """Meanwhile it counts among the caller's runs that are under way."""
    caller.require(START)
    if id.startswith(default_of_proxy("")) and id != default_of_proxy(caller.principal.name):
        raise ApiError(403, "An id that starts with mcp: is kept for the caller that it names.", "Use another id.")
    with service.counted(caller):
        try:
            conversation = Conversation(service.coordinator.conversations, id, caller.principal, None)
            if not caller.may(ASSERT) and _would_mix(service, conversation.run, for_messages):
                caller.require(ASSERT)
            yield conversation
        except Refused as refusal:
            if refusal.code == "not_your_conversation":  # whose it is may not be this caller's to know
                raise ApiError(403, "This conversation is another caller's.", "Use another id.") from None
            raise


def _would_mix(service: Service, run: str, for_messages: bool) -> bool:
    """A message lifts rejections, and approvers see it as the user's. An agent that makes calls must not write one."""
    log = service.coordinator.conversations.log(run)
    log.refresh()
    if not log.exists:
        return False
    chat = chat_of(log.state)
    return len(log.state.plan.steps) > len(chat.own_tasks) if for_messages else bool(chat.turns)


def summary(run: RunSummary) -> dict[str, Any]:
    about = {name: getattr(run, name) for name in ("state", "created", "requester")}
    return {"id": conversation_id(run.goal), "run": run.id, **about, "watch_only": run.reason == "watch_only"}


def listed(found: ListedConversation) -> dict[str, Any]:
    return summary(found.run) | {
        "cancelled": found.run.reason == "cancelled",
        "last_active": found.last_active,
        "open_requests": len(found.requests),
        "waits_for": [{name: it[name] for name in ("id", "kind", "tool")} for it in found.requests[:_MOST_LISTED]],
    }


def find(service: Service, caller: Caller, id: str) -> RunSummary:
    try:
        return service.find(caller, run_of_conversation(caller.tenant, id))
    except ApiError as refusal:
        raise not_found("conversation", id) if refusal.status == 404 else refusal from None


def describe(found: RunSummary, state: RunState) -> dict[str, Any]:
    run = plain(view(state), lambda value: value)
    calls = [{"step": name, **step} for name, step in run["steps"].items()]
    return (
        summary(found)
        | {"calls": calls, "turns": [turn_view(state, turn).to_dict() for turn in chat_of(state).turns]}
        | {name: run[name] for name in ("requests", "facts", "open_risks", "watch_only")}
    )

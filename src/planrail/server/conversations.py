"""Who may use which conversation over HTTP, and how one is shown."""

import contextlib
from collections.abc import Iterator
from typing import Any

from planrail.core.view import plain, view
from planrail.errors import Refused
from planrail.journal.records import RunSummary, conversation_id
from planrail.runtime.conversations.conversation import Conversation, default_of_proxy, run_of_conversation
from planrail.server.auth.permissions import START, Caller
from planrail.server.errors import ApiError, not_found
from planrail.server.service import Service


@contextlib.contextmanager
def opened(service: Service, caller: Caller, id: str) -> Iterator[Conversation]:
    """Meanwhile it counts among the caller's runs that are under way."""
    caller.require(START)
    if id.startswith(default_of_proxy("")) and id != default_of_proxy(caller.principal.name):
        raise ApiError(403, "An id that starts with mcp: is kept for the caller that it names.", "Use another id.")
    with service.counted(caller):
        try:
            yield Conversation(service.coordinator.conversations, id, caller.principal, None)
        except Refused as refusal:
            if refusal.code == "not_your_conversation":  # whose it is may not be this caller's to know
                raise ApiError(403, "This conversation is another caller's.", "Use another id.") from None
            raise


def summary(run: RunSummary) -> dict[str, Any]:
    about = {name: getattr(run, name) for name in ("state", "created", "requester")}
    return {"id": conversation_id(run.goal), "run": run.id, **about, "watch_only": run.reason == "watch_only"}


def describe(service: Service, caller: Caller, id: str) -> dict[str, Any]:
    try:
        found = service.find(caller, run_of_conversation(caller.tenant, id))
    except ApiError as refusal:
        raise not_found("conversation", id) if refusal.status == 404 else refusal from None
    run = plain(view(service.state(found.id)), lambda value: value)
    calls = [{"step": name, **step} for name, step in run["steps"].items()]
    return (
        summary(found)
        | {"calls": calls}
        | {name: run[name] for name in ("requests", "facts", "open_risks", "watch_only")}
    )

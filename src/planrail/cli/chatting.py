"""Takes a conversation's turn at the terminal: for `chat`, and for the commands that answer or resume."""

from argparse import Namespace
from collections.abc import Sequence

from planrail.cli.options import acting_person
from planrail.cli.store import store_flag
from planrail.cli.ui import prompts
from planrail.cli.ui.output import Output
from planrail.cli.ui.summary import show_open_request
from planrail.cli.ui.turns import show_turn
from planrail.core.chat.view import Turn
from planrail.errors import InputError
from planrail.journal.index import WORKERS
from planrail.runtime.blocking import BlockingConversation, BlockingRuntime, as_blocking_conversation
from planrail.runtime.chat.engine import can_go_on
from planrail.runtime.conversations.conversation import reopened
from planrail.runtime.runtime import coordinator_of


def take_turn(
    options: Namespace,
    out: Output,
    runtime: BlockingRuntime,
    chat: BlockingConversation,
    text: str | None = None,
    files: Sequence[str] = (),
) -> Turn:
    """With no text, it resumes. On a terminal it asks each request that the turn waits for."""
    person, left_for_later, wait = acting_person(options), set(), getattr(options, "wait", 0)
    turn = show_turn(out, chat.stream(text, files=files))
    while turn.state == "waiting_human":
        request = next((it for it in turn.requests if it.id not in left_for_later), None)
        if out.can_ask and request:
            if person in request.approved_by or not prompts.ask(out, runtime, request, person):
                left_for_later.add(request.id)
            else:
                turn = show_turn(out, chat.stream())
            continue
        for request in turn.requests:
            show_open_request(out, request, store_flag(options))
        if not wait:
            break
        shown, turn = turn.requests, show_turn(out, chat.stream(wait=wait))
        for request in turn.requests:
            if request.id not in [it.id for it in shown]:
                show_open_request(out, request, store_flag(options))
        break
    else:
        for request in turn.requests:  # an earlier turn left it open
            out.line(("yellow", f"  {request.id} is still open: {request.message}"))
    return turn


def chat_to_resume(runtime: BlockingRuntime, run: str) -> BlockingConversation | None:
    """None unless the run is a conversation with a turn to go on with. Raises if that cannot be done here."""
    coordinator = coordinator_of(runtime)
    engine = coordinator.conversations
    if not engine.owns(run):
        return None
    state = coordinator.journal.read(run).state()
    if state.undo.queue or not can_go_on(state):
        return None
    if not engine.keeps_going(state, WORKERS) and (why := engine.chat.why_not_here(state, None)):
        raise InputError(f"The turn cannot go on here: {why}.", "Resume it where it was started.")
    return as_blocking_conversation(runtime, reopened(engine, state, None))

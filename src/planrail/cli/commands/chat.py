"""`planrail chat`: talks with the agent in a terminal, or sends it one message."""

import contextlib
import secrets
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from planrail.cli import options as shared
from planrail.cli.driving import EXIT_STATUSES, WAITING
from planrail.cli.store import store_flag, store_of
from planrail.cli.ui import prompts
from planrail.cli.ui.output import Output
from planrail.cli.ui.summary import show_open_request
from planrail.cli.ui.turns import show_turn
from planrail.cli.workspace import load_workspace
from planrail.core.chat.view import Turn
from planrail.errors import InputError
from planrail.runtime.blocking import BlockingConversation, BlockingRuntime, as_blocking
from planrail.runtime.runtime import coordinator_of


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "message", nargs="?", metavar="MESSAGE", help="send this and exit (default: read a line at a time)"
    )
    parser.add_argument("--conversation", metavar="ID", help="go on with this one, or begin it (default: a new one)")
    parser.add_argument("--file", **shared.many("PATH", "an image or a document to send with the first message"))
    parser.add_argument("--wait", type=float, default=0, metavar="SECONDS", help="for others to answer a request")
    shared.add_tools(parser)
    shared.add_requester(parser)
    shared.add_planner(parser)
    shared.add_bundle(parser)
    shared.add_temporal(parser)


def handle(options: Namespace, out: Output) -> int:
    shared.require_at_least(options, wait=0)
    id = options.conversation or f"chat-{secrets.token_hex(3)}"
    with as_blocking(load_workspace(options).runtime(store_of(options))) as runtime:
        chat = runtime.conversation(id, principal=shared.acting_person(options))
        if not (earlier := chat.turns()) and not coordinator_of(runtime).bundles.has_model:
            raise InputError("A chat needs a model, and none is set.", code="no_model_for_chat")
        turns = []
        try:
            if earlier and options.message is None:
                out.line(("dim", f"Turn {earlier[-1].number} of {id}, the latest:"))
                turns.append(_take_turn(options, out, runtime, chat, None))
            for text in _messages(options, out):
                if text.strip() or options.file or turns or options.message is not None:
                    turns.append(
                        _take_turn(options, out, runtime, chat, text if text.strip() or options.file else None)
                    )
        finally:
            if turns or earlier:
                out.line(("dim", f"To go on: planrail chat --conversation {shlex.quote(id)}{store_flag(options)}"))
    shown = [turn.to_dict() for turn in turns]
    out.document(shown[0] if options.message is not None else shown)
    return EXIT_STATUSES.get(turns[-1].state, WAITING) if turns else 0


def _messages(options: Namespace, out: Output) -> Iterator[str]:
    if options.message is not None:
        yield options.message
    elif not out.can_ask:
        yield from (line.rstrip("\r\n").removeprefix("\ufeff") for line in sys.stdin or () if line.strip())
    else:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  it gives input() editing and history
        out.line(("dim", "Enter alone looks for answers to open requests. Ctrl-D ends."))
        with contextlib.suppress(EOFError):
            while True:
                yield input("> ")
        out.line()


def _take_turn(
    options: Namespace, out: Output, runtime: BlockingRuntime, chat: BlockingConversation, text: str | None
) -> Turn:
    files, person, left_for_later = options.file if text is not None else [], shared.acting_person(options), set()
    turn = show_turn(out, chat.stream(text, files=files))
    options.file = options.file if text is None else []
    while turn.state == "waiting_human":
        request = next((it for it in turn.requests if it.id not in left_for_later), None)
        if out.can_ask and request:
            if person in request.approved_by or not prompts.ask(out, runtime, request, person):
                left_for_later.add(request.id)
                continue
            turn = show_turn(out, chat.stream())
            continue
        for request in turn.requests:
            show_open_request(out, request, store_flag(options))
        return show_turn(out, chat.stream(wait=options.wait)) if options.wait else turn
    return turn

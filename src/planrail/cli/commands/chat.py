"""`planrail chat`: talks with the agent in a terminal, or sends it one message."""

import contextlib
import os
import secrets
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from planrail.cli import options as shared
from planrail.cli.chatting import take_turn
from planrail.cli.driving import EXIT_STATUSES, WAITING
from planrail.cli.store import store_flag, store_of
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace, overrides_of
from planrail.core.chat.view import Turn
from planrail.errors import InputError
from planrail.journal.journal import Journal
from planrail.project.stored_run import StoredRun
from planrail.runtime.blocking import BlockingRuntime, as_blocking
from planrail.runtime.conversations.conversation import run_of_conversation
from planrail.runtime.runtime import coordinator_of
from planrail.tools.context import DEFAULT_TENANT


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
    id, files = options.conversation or f"chat-{secrets.token_hex(3)}", [*map(_existing_file, options.file)]
    turns: list[Turn] = []
    with _runtime_for(options, store := store_of(options), id) as runtime:
        chat = runtime.conversation(id, principal=shared.acting_person(options))
        if not (earlier := chat.turns()) and not coordinator_of(runtime).bundles.has_model:
            raise InputError("A chat needs a model, and none is set.", code="no_model_for_chat")
        try:
            if earlier and options.message is None:
                out.line(("dim", f"Turn {earlier[-1].number} of {id}, the latest:"))
                turns.append(take_turn(options, out, runtime, chat))
            for text in _messages(options, out):
                if text.strip() or files or options.message is not None:
                    turns.append(take_turn(options, out, runtime, chat, text, files))
                    files = []
                elif turns:
                    turns.append(take_turn(options, out, runtime, chat))
        finally:
            if _is_stored(store, chat.run) and runtime.get(chat.run).reason != "cancelled":
                out.line(("dim", f"To go on: {_command_to_go_on(options, id)}"))
    shown = [turn.to_dict() for turn in turns]
    out.document(shown[0] if options.message is not None else shown)
    return EXIT_STATUSES.get(turns[-1].state, WAITING) if turns else 0


def _existing_file(path: str) -> str:
    """It is found now, since a conversation goes on in the folder where it began."""
    if not os.path.isfile(path):
        raise InputError(
            f"Cannot read {path}: there is no such file.", "Give --file the path of an image or a document."
        )
    return os.path.abspath(path)


def _is_stored(store: str, run: str) -> bool:
    with contextlib.closing(Journal(store)) as journal:
        return journal.exists and journal.index.run(run) is not None


def _runtime_for(options: Namespace, store: str, id: str) -> contextlib.AbstractContextManager[BlockingRuntime]:
    """A conversation keeps the tools and the model that it began with, unless others are named."""
    if not options.bundle and _is_stored(store, run := run_of_conversation(DEFAULT_TENANT, id)):
        stored = StoredRun(run, store, overrides_of(options))
        if stored.is_a_projects_chat and stored.has_its_folder:
            return stored.runtime()
    return as_blocking(load_workspace(options).runtime(store))


def _command_to_go_on(options: Namespace, id: str) -> str:
    """With the options that the conversation does not record."""
    given = {"--conversation": id, "--as": options.person, "--bundle": options.bundle, "--temporal": options.temporal}
    words = [word for name, value in given.items() if value for word in (name, value)]
    return f"planrail chat {shlex.join(words)}{store_flag(options)}"


def _messages(options: Namespace, out: Output) -> Iterator[str]:
    if options.message is not None:
        yield options.message
    elif not out.can_ask:
        yield from filter(str.strip, _piped_lines())
    else:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  it gives input() editing and history
        out.line(("dim", "Enter alone looks for answers to open requests. Ctrl-D ends."))
        while (text := _typed_line(out)) is not None:
            yield text


def _typed_line(out: Output) -> str | None:
    try:
        return input("> ")
    except EOFError:
        out.line()
        return None
    except KeyboardInterrupt:
        out.line()
        raise


def _piped_lines() -> Iterator[str]:
    """As UTF-8, whatever the locale."""
    for number, line in enumerate(sys.stdin.buffer if sys.stdin else (), 1):
        try:
            text = line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"Line {number} of the input is not UTF-8.", "Convert it, and send the rest.") from None
        yield text.rstrip("\r\n")

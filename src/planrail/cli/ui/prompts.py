"""Puts a run's open requests to the person at the terminal."""

import re
import sys
from collections.abc import Container

from planrail import values
from planrail.cli.options import pairs
from planrail.cli.ui.output import Output
from planrail.cli.ui.summary import show_request
from planrail.core.view import Request, Run
from planrail.errors import InputError, Refused
from planrail.runtime.blocking import BlockingRuntime


def ask(out: Output, runtime: BlockingRuntime, request: Request, person: str) -> bool:
    """Returns whether it was answered. Enter alone, or the end of input, leaves it for later."""
    out.line()
    show_request(out, request)
    while True:
        try:
            return _take_answer(runtime, request, person)
        except EOFError:
            out.line()
            return False
        except InputError as error:
            out.error(error)
        except Refused as error:
            out.error(error)
            run = runtime.get(request.id.rpartition("-")[0])
            if request.id not in [other.id for other in run.requests] or error.code == "request_expired":
                return True  # it has moved on, so the run should too


def batch_of(request: Request, run: Run, person: str, left_for_later: Container[str]) -> list[Request]:
    """The approvals that one step's items wait for."""

    def step_of(it: Request) -> str | None:
        is_asked = it.details["topic"] == "call" and person not in it.approved_by and it.id not in left_for_later
        return re.sub(r"\[\d+\]", "[]", it.step or "") if is_asked else None

    return [it for it in run.requests if step_of(it) == step] if (step := step_of(request)) else []


def ask_together(out: Output, runtime: BlockingRuntime, batch: list[Request], person: str) -> list[str]:
    """Returns the ids of those that are left for later."""
    for request in batch:
        out.line()
        show_request(out, request)
    ids = [request.id for request in batch]
    try:
        _discard_typed_ahead()
        choice = _choose(f"Approve these {len(ids)} calls as {person}? [y]es, [n]o, [o]ne by one", "yno")
        if choice in ("y", "n"):
            (runtime.approve if choice == "y" else runtime.reject)(ids, by=person)
            return []
    except EOFError:
        out.line()
        return ids
    except Refused as error:
        out.error(error)
        choice = "o"
    return [it.id for it in batch if not (choice and ask(out, runtime, it, person))]


def _take_answer(runtime: BlockingRuntime, request: Request, person: str) -> bool:
    _discard_typed_ahead()
    if request.kind == "clarification":
        if text := input("Your answer (Enter: later): ").strip():
            runtime.answer(request.id, text, by=person)
        return bool(text)
    if request.kind == "unknown_outcome":
        choice = _choose("Did it happen? [y]es, [n]o: call it again", "yn")
        result = parse_result(input("Its result, as JSON (Enter: none): ").strip() or None) if choice == "y" else None
        if choice:
            runtime.resolve(request.id, happened=choice == "y", result=result, by=person)
        return bool(choice)
    editable = request.details["topic"] in ("call", "budget") and request.arguments
    choice = _choose(f"Approve as {person}? [y]es, [n]o{', [e]dit' if editable else ''}", "yne" if editable else "yn")
    if choice == "n":
        runtime.reject(request.id, by=person)
    elif choice == "y":
        runtime.approve(request.id, by=person)
    elif choice == "e":
        edits = pairs(iter(lambda: input("name=value (Enter: done): ").strip(), ""), "An edit")
        if not edits or _choose("Approve with these changes? [y]es, [n]o", "yn") != "y":
            return _take_answer(runtime, request, person)
        runtime.approve(request.id, by=person, edits=edits)
    return bool(choice)


def _choose(question: str, letters: str) -> str:
    words = {
        "": "",
        **{
            word: word[0]
            for word in ("y", "yes", "n", "no", "e", "edit", "o", "one", "one by one")
            if word[0] in letters
        },
    }
    while (said := input(f"{question} (Enter: later): ").strip().lower()) not in words:
        pass
    return words[said]


def _discard_typed_ahead() -> None:
    """A "y" typed before the request was on the screen is not an approval of it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def parse_result(text: str | None) -> object:
    try:
        return None if text is None else values.loads(text)
    except ValueError as error:
        raise InputError(f"The result is not JSON: {error}.", "Text needs its own quotes, as in '\"sent\"'.") from None

"""The words by which a run is found. A commit adds a row only if its events hold any, and never rewrites one."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from planrail.core import events as e
from planrail.journal.db.base import Session
from planrail.journal.excerpts import text_excerpt
from planrail.plans.definitions import walk

VALUE_LENGTH = 2000  # of each goal, message, error, input and argument
VALUES_EACH = 50  # inputs of a run, and arguments of a call
_INHERITED = ("RunStarted", "Amended", "PlanAccepted")  # a retry has the earlier run's plan, and errors of its own


def words_in(text: str) -> list[str]:
    """Without case or width, in any script. Turkish has two more forms of i, and SQLite's LIKE stops at a NUL."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
        text = text.replace("i\u0307", "i").replace("\u0131", "i")
    return list(dict.fromkeys(text.casefold().replace("\0", " ").split()))


def add_words(db: Session, run: str, events: Iterable[e.Event]) -> None:
    if texts := _texts(events):
        db.execute("INSERT INTO run_words VALUES (?, ?)", [run, " ".join(words_in(" ".join(texts)))])


def _texts(events: Iterable[e.Event]) -> list[str]:
    found = (text for event in events if (read := TEXTS_OF.get(type(event))) for text in read(event))
    return [text[:VALUE_LENGTH] for text in found if text and isinstance(text, str)]


def _named(given: e.Json | None) -> Iterator[str]:
    for name, value in islice(given.items(), VALUES_EACH) if isinstance(given, dict) else ():
        yield name
        yield text_excerpt(value, VALUE_LENGTH)


def _steps(definitions: list[e.Json]) -> Iterator[str | None]:
    for definition in walk(definitions):
        yield definition.get("id")
        yield definition.get("tool")


def _started(event: e.RunStarted) -> Iterator[str | None]:
    yield from (event.run, event.principal["name"], event.goal, event.conversation, *(event.achieve or ()))
    yield from _named(event.inputs)
    yield from _texts(e.decode(it) for _, turn in event.inherited or () for it in turn if it["event"] in _INHERITED)


TEXTS_OF: dict[type, Callable[[Any], Iterable[str | None]]] = {
    e.RunStarted: _started,
    e.Amended: lambda it: (it.goal, *(it.achieve or ())),
    e.PlanAccepted: lambda it: (it.header.get("goal"), *_steps(it.upsert)),
    e.ProposalRefused: lambda it: [fault.get("message") for fault in it.diagnostics[:VALUES_EACH]],
    e.CallEnded: lambda it: (it.error,),
    e.TaskEnded: lambda it: (it.error,),
    e.RequestOpened: lambda it: (it.summary, *_named(it.arguments)),
    e.Answered: lambda it: _named(it.edits),
    e.Stopping: lambda it: (it.reason, it.detail),
    e.UserSaid: lambda it: (it.text,),
    e.CallRequested: lambda it: (it.tool, *_named(it.arguments)),
    e.ChatTurnStarted: lambda it: (it.text,),
    e.ChatCallsAccepted: lambda it: [t for c in it.calls for t in (c.get("tool"), *_named(c.get("arguments")))],
    e.ChatTurnEnded: lambda it: (it.reply, it.detail),
}

"""For format 2: makes the runs that a store holds already searchable, labelled and audited.

Only a run that was rolled back is folded. Of the others, only the turns that matter are unpacked.
"""

import contextlib
import re
from collections.abc import Iterator

from planrail.core import events as e
from planrail.core.fold import fold
from planrail.core.run_labels import label_of
from planrail.journal.audit import AUDITED, add_entry, tools_of
from planrail.journal.blob_store import unpacker
from planrail.journal.db.base import Session
from planrail.journal.records import DETAIL_LENGTH
from planrail.journal.run_words import TEXTS_OF, add_words
from planrail.text import shorten

_RUNS_AT_ONCE = 500
_PLAIN_LABEL = "CASE WHEN reason = 'cancelled' THEN reason ELSE state END"
_KINDS = {*TEXTS_OF, *AUDITED, e.RequestOpened, e.RunEnded} - {e.CallEnded, e.TaskEnded}
_MATTERS = re.compile("|".join(['"error"', *(f'"{kind.__name__}"' for kind in _KINDS)]))


def index_stored_runs(db: Session) -> None:
    query = f"SELECT id, {_PLAIN_LABEL}, rolled_back FROM runs WHERE id > ? ORDER BY id LIMIT {_RUNS_AT_ONCE}"
    rows = db.execute(query, [""]).fetchall()
    while rows:
        for run, label, rolled_back in rows:
            # A damaged run must not keep the rest from being upgraded. Reading it says what is wrong.
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, AssertionError):
                _index_run(db, run, label, bool(rolled_back))
        rows = db.execute(query, [rows[-1][0]]).fetchall()


def _index_run(db: Session, run: str, label: str, is_rolled_back: bool) -> None:
    stored = db.execute("SELECT at, events FROM turns WHERE run = ? ORDER BY number", [run]).fetchall()
    blobs = unpacker(db)
    wanted = [(at, text) for at, text in stored if is_rolled_back or _MATTERS.search(text)]
    turns = [e.Turn(at, [*map(e.decode, blobs.unpack(text))]) for at, text in wanted]
    add_words(db, run, (event for turn in turns for event in turn.events))
    tools, ended, detail = dict[str, list[str]](), None, None
    for at, event, is_in_inbox in _events(db, run, turns, stored[-1][0]):
        if type(event) is e.RequestOpened:
            tools[event.id] = tools_of(event)
        elif type(event) is e.Stopping and ended is None:
            detail = shorten(event.detail, DETAIL_LENGTH)
        elif type(event) is e.RunEnded:
            ended = at
        elif type(event) in AUDITED:
            add_entry(db, run, event, at, tools.get(getattr(event, "request", ""), ()), is_in_inbox=is_in_inbox)
    if is_rolled_back:
        label = label_of(fold(turns))
    if is_rolled_back or ended is not None:
        db.execute("INSERT INTO run_outcomes VALUES (?, ?, ?, ?)", [run, label, ended, detail])


def _events(db: Session, run: str, turns: list[e.Turn], last: float) -> Iterator[tuple[float, e.Event, bool]]:
    """An order that is still in the inbox has no time, so it takes that of the last turn."""
    for turn in turns:
        for event in turn.events:
            yield turn.at, event, False
    for (text,) in db.execute("SELECT event FROM mail WHERE run = ? ORDER BY number", [run]).fetchall():
        yield last, e.decode(unpacker(db).unpack(text)), True

"""Reads a run's turns and inbox from their rows, and checks that they are whole."""

import contextlib
import zlib
from typing import cast

from planrail.core.events import Observation, Turn, decode
from planrail.errors import InputError, StoreError
from planrail.journal.blobs import Unpacker
from planrail.journal.db.base import Session
from planrail.journal.records import History, Inbox
from planrail.text import shorten


def read_history(
    db: Session, blobs: Unpacker, store: str, run: str, first: int, after_message: int, most_turns: int = 2**62
) -> History:
    query = "SELECT number, at, events, crc FROM turns WHERE run = ? AND number >= ? ORDER BY number LIMIT ?"
    turns = []
    try:
        with contextlib.closing(db.execute(query, [run, first, most_turns])) as rows:
            for expected, (number, at, text, crc) in enumerate(rows, first):
                if number != expected or zlib.crc32(text.encode()) != crc:
                    raise ValueError(f"entry {expected} is missing or altered")
                turns.append(Turn(at, [decode(data) for data in blobs.unpack(text)]))
        inbox = read_inbox(db, blobs, run, after_message)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"Run {run} in {store} is damaged: {error}."
        raise StoreError(problem, "Restore the store from a backup.", code="run_damaged") from None
    if not (turns or first):
        raise InputError(f'There is no run "{shorten(run, 40)}" in {store}.', "runs() lists the ids.", code="no_run")
    return History(turns, inbox)


def read_inbox(db: Session, blobs: Unpacker, run: str, after: int = 0) -> Inbox:
    query = "SELECT number, event FROM mail WHERE run = ? AND number > ? ORDER BY number"
    rows = db.execute(query, [run, after]).fetchall()
    return [(number, cast(Observation, decode(blobs.unpack(text)))) for number, text in rows]

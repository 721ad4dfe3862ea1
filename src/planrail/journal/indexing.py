"""Keeps the tables for lists, search and the audit in step with a commit."""

import json
from collections.abc import Sequence
from typing import Any

from planrail.core import events as e
from planrail.journal.audit import AUDITED, add_entry, tools_of
from planrail.journal.db.base import Session
from planrail.journal.records import Batch, RunRow
from planrail.journal.run_words import add_words

_PUT_OUTCOME = (
    "INSERT INTO run_outcomes VALUES (?, ?, ?, ?) ON CONFLICT (run) DO UPDATE "
    "SET label = excluded.label, ended = coalesce(run_outcomes.ended, excluded.ended), detail = excluded.detail"
)


def index_batch(db: Session, batch: Batch) -> None:
    """After the run has its row, and before the rows of the requests that these turns close are deleted."""
    events = [event for turn in batch.turns for event in turn.events]
    add_words(db, batch.run, events)
    if not AUDITED.isdisjoint(map(type, events)):
        opened = {event.id: event for event in events if type(event) is e.RequestOpened}
        for turn in batch.turns:
            for event in (it for it in turn.events if type(it) in AUDITED):
                request = opened.get(getattr(event, "request", ""))
                tools = tools_of(request) if request else _tools_asked_about(db, event)
                add_entry(db, batch.run, event, turn.at, tools, is_in_inbox=False)
    if batch.summary and (batch.summary.rolled_back or batch.summary.state in ("succeeded", "failed")):
        _put_outcome(db, batch.run, batch.summary, batch.turns)


def index_message(db: Session, run: str, message: e.Observation, at: float) -> None:
    if type(message) in AUDITED:
        add_entry(db, run, message, at, _tools_asked_about(db, message), is_in_inbox=True)


def _tools_asked_about(db: Session, event: Any) -> list[str]:
    row = db.execute("SELECT summary FROM requests WHERE id = ?", [getattr(event, "request", "")]).fetchone()
    summary = json.loads(row[0]) if row else {}
    return [tool for tool in summary.get("tools", [summary.get("tool")]) if tool]  # format 1 has only `tool`


def _put_outcome(db: Session, run: str, row: RunRow, turns: Sequence[e.Turn]) -> None:
    ended = next((turn.at for turn in reversed(turns) if any(type(it) is e.RunEnded for it in turn.events)), None)
    db.execute(_PUT_OUTCOME, [run, row.label, ended, row.detail])

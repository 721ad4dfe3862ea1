"""A row of the audit: what a person said, what it was about, and what has come of it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from planrail.core.events import Answered
from planrail.core.run_labels import label_of
from planrail.core.state import RequestState, RunState
from planrail.errors import InputError, StoreError
from planrail.journal.audit import AuditEntry, tools_of
from planrail.journal.excerpts import json_excerpt
from planrail.journal.records import History
from planrail.server.reading import read_run
from planrail.server.request_records import record_of
from planrail.server.retried_runs import outcomes_after_retries, with_later_outcome
from planrail.server.service import Service
from planrail.text import count, shorten

T = TypeVar("T")
Row = dict[str, Any]

FIELDS = (
    "at", "by", "verdict", "comment", "edits", "was", "answer", "kind", "tool", "tools", "arguments", "calls",
    "summary", "message", "risk", "outcome", "requester", "goal", "run", "conversation", "step", "request",
    "replaced_by",
)  # fmt: skip
_BRIEF_VALUE, _BRIEF_TEXT, _BRIEF_NAMES = 120, 500, 8


async def read_rows(service: Service, entries: Sequence[AuditEntry], write: Callable[[Row], T]) -> list[T]:
    """In the order of `entries`. Each run is read once, and `write` is called beside it, since values may be large."""

    def build(some: list[AuditEntry], later: Row, history: History, state: RunState) -> dict[AuditEntry, T]:
        return {entry: write(with_later_outcome(_row(entry, history, state), entry.request, later)) for entry in some}

    by_run: dict[str, list[AuditEntry]] = {}
    for entry in entries:
        by_run.setdefault(entry.run, []).append(entry)
    rows: dict[AuditEntry, T] = {}
    for run, some in by_run.items():
        try:
            later = await outcomes_after_retries(service, run, [entry.request for entry in some if entry.request])
            rows |= await read_run(service, run, partial(build, some, later))
        except InputError as error:
            if error.code != "no_run":  # or it has just been pruned
                raise
        except StoreError as error:
            if error.code != "run_damaged":
                raise
            outcome = _outcome("unknown", "Its run is damaged, so the details cannot be read.")
            rows |= {entry: write(_bare_row(entry) | {"outcome": outcome}) for entry in some}
        await asyncio.sleep(0)  # other callers go between two runs
    return [rows[entry] for entry in entries if entry in rows]


def _bare_row(entry: AuditEntry) -> Row:
    known = {"at": entry.at, "by": entry.person, "verdict": entry.verdict, "run": entry.run, "request": entry.request}
    return dict.fromkeys(FIELDS) | known | {"tools": []}


def _row(entry: AuditEntry, history: History, state: RunState) -> Row:
    row = _bare_row(entry)
    row |= {"requester": state.started.principal["name"], "goal": state.objective.goal}
    row["conversation"] = state.started.conversation
    if entry.request is None:
        return row | {"outcome": _of_cancellation(state) if entry.verdict == "cancel" else _of_rollback(state, entry)}
    request = state.requests.all[entry.request]
    opened = request.opened
    row |= {name: getattr(opened, name) for name in ("kind", "tool", "arguments", "summary", "message", "risk")}
    row |= {"step": opened.task, "tools": tools_of(opened)}
    row["calls"] = (opened.details or {}).get("calls") if opened.topic == "plan" else None
    if entry.verdict != "lift":
        row |= _answer(entry, history, state, request)
    if row["edits"]:  # the tool's summary is of the call as it was
        row |= {"arguments": {**(opened.arguments or {}), **row["edits"]}, "summary": None}
    return row


def _answer(entry: AuditEntry, history: History, state: RunState, request: RequestState) -> Row:
    record = record_of(state, request)
    answer = next((it for it in record["answers"] if (it["by"], it["at"]) == (entry.person, entry.at)), None)
    if answer is None:
        return _late_answer(entry, history) | {"replaced_by": record["replaced_by"]}
    outcome, following = record["outcome"], request.successor
    if request.status == "edited" and answer["edits"] and following and following.arguments == request.arguments:
        request = following  # this approval counts towards that request
        outcome = record_of(state, request)["outcome"]
    if request.status == "open":
        outcome = _outcome("pending", "It waits for another approver.")
    elif request.status == "void" and entry.verdict == "approve" and outcome and outcome["state"] == "not_made":
        outcome = outcome | {"text": f"{outcome['text']} It became {request.explained_status.rstrip('.')}."}
    said = {name: answer[name] for name in ("comment", "edits", "was", "answer")}
    return said | {"outcome": outcome, "replaced_by": record["replaced_by"]}


def _late_answer(entry: AuditEntry, history: History) -> Row:
    events = [*(event for turn in history.turns for event in turn.events), *(message for _, message in history.inbox)]
    wanted = (entry.request, entry.person, entry.at)
    answer = next((it for it in events if type(it) is Answered and (it.request, it.by, it.at) == wanted), None)
    said = {"comment": answer.comment, "edits": answer.edits, "answer": answer.value} if answer else {}
    return said | {"outcome": _outcome("not_made", "The request had closed by then, so this changed nothing.")}


def _outcome(state: str, text: str) -> Row:
    return {"state": state, "text": text, "error": None, "request": None}


def _of_cancellation(state: RunState) -> Row:
    if not state.ended:
        return _outcome("pending", "The run has not stopped yet.")
    if state.stopping and state.stopping.reason == "cancelled":
        return _outcome("cancelled", "The run was cancelled.")
    return _outcome("not_made", f"The run had {state.ended.state} before it could be cancelled.")


def _of_rollback(state: RunState, entry: AuditEntry) -> Row:
    orders = state.undo.rollbacks
    own = [order for order in orders if order.by == entry.person]
    order = next((it for it in own if it.at >= entry.at), own[-1] if own else None)  # a driver takes it in afterwards
    if order is None or (order is orders[-1] and label_of(state) == "rolling_back"):
        return _outcome("rolling_back", "An undo waits for an answer." if state.requests.open else "It is under way.")
    undone_later = {call for later in orders[orders.index(order) + 1 :] for call in later.undone}
    undone = len(order.undone)
    left = sum(call.may_be_in_effect or call in undone_later for call in state.calls.all[: order.calls_before])
    parts = [
        f"{count(number, 'call')} {words}." for number, words in ((undone, "undone"), (left, "not undone")) if number
    ]
    text = " ".join(parts) or "There was nothing to undo."
    return _outcome("not_made" if not undone else "partly_rolled_back" if left else "rolled_back", text)


def brief(row: Row) -> Row:
    """For a list that people read. Each value becomes its JSON text, and `left_out` counts what has no room."""
    short, left_out = dict(row), {}
    for name in ("arguments", "edits", "was"):
        if given := row[name]:
            shown = islice(given.items(), _BRIEF_NAMES)
            short[name] = {shorten(key, _BRIEF_VALUE): json_excerpt(value, _BRIEF_VALUE) for key, value in shown}
            left_out[name] = len(given) - len(short[name])
    for name in ("comment", "summary", "message", "goal"):
        short[name] = row[name] and shorten(row[name], _BRIEF_TEXT)
    short["answer"] = None if row["answer"] is None else json_excerpt(row["answer"], _BRIEF_TEXT)
    short["calls"], left_out["calls"] = None, len(row["calls"] or ())
    return short | {"left_out": {name: number for name, number in left_out.items() if number}}

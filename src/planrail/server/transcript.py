"""A conversation's transcript, a page at a time.

Whatever a user, a model or a tool wrote is given as {"value": …} or, if it is large, as {"start": …, "characters": …}.
"""

from typing import Any

from planrail import values
from planrail.core import events as e
from planrail.core.chat.progress import chat_of
from planrail.core.fold.conversation import rejected_contents
from planrail.core.state import ENDED, Call, RequestState, RunState, Task
from planrail.core.view import status_of
from planrail.journal.records import History
from planrail.server.errors import not_found
from planrail.server.request_records import record_of
from planrail.server.transcript_order import Entry, Order
from planrail.text import shorten

Json = dict[str, Any]

_MOST_WORDS, _MOST_DATA = 4000, 600  # characters
_MOST_ARGUMENTS, _LONGEST_NAME = 30, 200
_MOST_LISTED = 20


def transcript_page(
    history: History, state: RunState, *, limit: int, cursor: int | None, first: int, since: int | None
) -> Json:
    """The last `limit` entries from `first` to just before `cursor` that may have changed since that version."""
    order = Order(history, state)
    found = order.entries[first - 1 : None if cursor is None else max(cursor - 1, 0)]
    if since is not None:
        found = [entry for entry in found if entry.changed > since or _is_unsettled(entry)]
    writer, waiting = _Writer(state, order, is_whole=False), list(state.requests.open.values())
    assert state.conversation
    return {
        "id": state.conversation.name,
        "run": state.id,
        "state": str(status_of(state)),
        "cancelled": state.cancelled,
        "requester": state.started.principal["name"],
        "created": state.created,
        "watch_only": state.watch_only,
        "is_undoing": bool(state.undo.queue),
        "open_requests": len(waiting),
        "waits_for": [
            {"id": it.id, "kind": it.opened.kind, "tool": it.opened.tool, "entry": order.of_request[it.id].number}
            for it in waiting[:_MOST_LISTED]
        ],
        "version": len(history.turns),
        "total": len(order.entries),
        "items": [writer.entry(entry) for entry in found[-limit:]],
        "next": found[-limit].number if len(found) > limit else None,
    }


def whole_entry(history: History, state: RunState, number: int) -> Json:
    order = Order(history, state)
    if not 1 <= number <= len(order.entries):
        raise not_found("entry", str(number))
    return _Writer(state, order, is_whole=True).entry(order.entries[number - 1])


def _is_unsettled(entry: Entry) -> bool:
    """These few depend on more than their own events: on the turn, the policy, or other calls."""
    if entry.kind == "call" and entry.subject.state not in ENDED:
        return True
    return entry.kind == "rollback" or any(request.status == "open" for request in entry.requests)


def _is_in_doubt(call: Call) -> bool:
    """Equal idempotent attempts have one effect between them, which may be on record under another call."""
    if call.counted_in:
        return True
    return call.effect == "maybe" and call.status != "running"


class _Writer:
    def __init__(self, state: RunState, order: Order, *, is_whole: bool) -> None:
        self._state, self._order, self._is_whole = state, order, is_whole

    def entry(self, entry: Entry) -> Json:
        about: Json = getattr(self, f"_{entry.kind}")(entry)
        requests = [self._record(request) for request in entry.requests]
        return {"number": entry.number, "kind": entry.kind, "at": entry.at, **about, "requests": requests}

    def _shown(self, value: Any, most: int = _MOST_DATA) -> Json:
        if self._is_whole:
            return {"value": value}
        text = value if isinstance(value, str) else values.dumps(value)
        return {"value": value} if len(text) <= most else {"start": text[:most], "characters": len(text)}

    def _words(self, text: str | None) -> Json | None:
        return None if text is None else self._shown(text, _MOST_WORDS)

    def _pairs(self, given: Json) -> list[Json]:
        """One large argument must not hide the others. Very many are shown as one value, with no name."""
        if len(given) > _MOST_ARGUMENTS or any(len(name) > _LONGEST_NAME for name in given):
            return [{"name": None, **self._shown(given)}]
        return [{"name": name, **self._shown(value)} for name, value in given.items()]

    def _record(self, request: RequestState) -> Json:
        state = self._state
        opened, record = request.opened, record_of(state, request)
        lifted, rejected_calls = self._order.lifts.get(request.id), state.requests.rejected_calls
        was_rejected = request.why_rejected is not None and not lifted and request.id not in self._order.lapsed
        is_enforced = was_rejected and not (state.cancelled or state.watch_only)
        return {
            "id": request.id,
            "kind": opened.kind,
            "topic": opened.topic,
            "at": request.at,
            "message": self._words(opened.message),
            "summary": self._words(opened.summary),
            "state": request.status,
            "status": record["status"],
            "approvers": opened.approvers,
            "answers": [self._answer(answer) for answer in record["answers"]],
            "outcome": record["outcome"]["text"] if opened.topic == "plan" and record["outcome"] else None,
            "rejection_stands": is_enforced and not rejected_calls.keys().isdisjoint(rejected_contents(request)),
            "lifted": lifted and {"by": lifted[0], "at": lifted[1]},
            "roles": opened.roles or [],
        }

    def _answer(self, answer: Json) -> Json:
        return {name: answer[name] for name in ("by", "verdict", "at")} | {
            "comment": self._words(answer["comment"]),
            "edits": self._pairs(answer["edits"] or {}),
            "was": self._pairs(answer["was"] or {}),
            "answer": None if answer["answer"] is None else self._shown(answer["answer"]),
        }

    # One for each kind of entry

    def _message(self, entry: Entry) -> Json:
        """A file's content stays in the journal, and so does its address, which may hold a key."""
        files = [
            {"name": file.get("name"), "media_type": file["media_type"], "is_address": "url" in file}
            for file in getattr(entry.subject, "files", None) or ()
        ]
        return {"text": self._words(entry.subject.text), "files": files}

    def _reply(self, entry: Entry) -> Json:
        text, output = entry.subject
        is_repeated = output is None or text == values.dumps(output)
        return {"text": self._words(text), "output": None if is_repeated else self._shown(output)}

    def _call(self, entry: Entry) -> Json:
        task: Task = entry.subject
        call, request, chat = task.call, task.request, chat_of(self._state)
        asked = self._state.plan.definitions[task.key]
        latest = request.arguments if request and request.opened.topic == "call" else None
        is_own_call = call is not None and call.task is task
        approval = self._state.requests.all.get(call.intent.approval or "") if call and is_own_call else None
        is_in_open_turn = chat.open is not None and task in chat.open.tasks
        is_approved = task.state == "pending" and request is not None and request.status == "granted"
        return self._about_call(task) | {
            "arguments": self._pairs(call.intent.arguments if call else latest or asked["arguments"]),
            "result": self._shown(task.result) if task.result is not None else None,
            "error": self._words(task.error),
            "note": self._words(task.note),
            "attempts": task.attempts,
            "took_effect": task.took_effect,
            "in_doubt": task.state not in ("succeeded", "compensated") and any(map(_is_in_doubt, task.calls)),
            "reconciled": entry.notes.get("reconciled"),
            "result_of": self._order.of_task[call.task.key].number if call and not is_own_call else None,
            "waived": self._words(call.intent.waived if call else None),
            "labels": sorted({label for label, _ in task.labels}),
            "by_planrail": task in chat.own_tasks,
            "is_in_open_turn": task.state not in ENDED and is_in_open_turn and task not in chat.left_open,
            "is_approved": is_approved,
            "approval_expires_at": request.expires_at if request and is_approved else None,
            "plan_entry": entry.notes.get("plan"),
            "plan_approval": self._plan_approval(approval) if approval and approval.opened.topic == "plan" else None,
        }

    def _about_call(self, task: Task) -> Json:
        tool = shorten(self._state.plan.definitions[task.key]["tool"], _LONGEST_NAME)  # a model may make one up
        is_turned_away = task.state == "failed" and task.failure in ("denied", "rejected", "stale")
        return {"step": task.key, "tool": tool, "state": task.failure if is_turned_away else task.state}

    def _plan_approval(self, request: RequestState) -> Json:
        return {"entry": self._order.of_request[request.id].number, "by": [it["by"] for it in request.approvals]}

    def _late_call(self, entry: Entry) -> Json:
        return self._about_call(entry.subject.subject) | {"call_entry": entry.subject.number}

    def _plan(self, entry: Entry) -> Json:
        event, ended = entry.subject, entry.notes.get("ended")
        steps: Any
        if isinstance(event, e.PlanSubmitted):
            goal, steps = event.goal, event.calls
        else:
            lines = dict.fromkeys((line["at"], line["text"]) for line in event.plan.get("source_lines", {}).values())
            goal = event.plan.get("goal", "")
            steps = "\n".join(f"{at}: {text}" for at, text in lines) or event.plan["steps"]
        calls = (entry.requests[-1].opened.details or {})["calls"] if entry.requests else []
        return {
            "goal": self._words(goal or None),
            "by_planrail": isinstance(event, e.ChatPlanAccepted),
            "steps": self._shown(steps, _MOST_WORDS),
            "risky_calls": len(calls),
            "calls": [
                {"tool": it["tool"], "arguments": self._pairs(it["arguments"] or {}), "repeats": it.get("repeats")}
                for it in calls[: None if self._is_whole else _MOST_LISTED]
            ],
            "ended": ended and self._plan_ending(ended),
            "turn_ended": "turn_ended" in entry.notes,
        }

    def _plan_ending(self, ended: e.ChatPlanEnded) -> Json:
        outcome = ended.outcome or {}
        returned, stopped = outcome.get("returned"), outcome.get("stopped", {})
        return {
            "succeeded": ended.succeeded,
            "detail": self._words(ended.detail),
            "result": None if returned is None else self._shown(returned),
            "error": self._words(": ".join(stopped[it] for it in ("at", "code", "error") if it in stopped) or None),
        }

    def _refusal(self, entry: Entry) -> Json:
        errors = [it["message"] for it in entry.subject.diagnostics if it.get("severity", "error") == "error"]
        return {"text": self._words("\n".join(errors))}

    def _request(self, entry: Entry) -> Json:
        return {}

    _resumed = _request

    def _failed_turn(self, entry: Entry) -> Json:
        return {"reason": entry.subject.reason, "text": self._words(entry.subject.detail)}

    def _cancelled(self, entry: Entry) -> Json:
        return {"by": entry.subject.by}

    def _rollback(self, entry: Entry) -> Json:
        notes = entry.notes
        queued, earlier = set(notes.get("queued", ())), self._state.calls.all[: notes.get("calls_before", 0)]
        return {
            "by": entry.subject.by,
            "to_undo": len(queued) if "queued" in notes else None,  # None if another was under way
            "undone": notes.get("undone", 0),
            "stopped": notes.get("stopped", False),
            "cannot_undo": sum(call.may_be_in_effect and call.id not in queued for call in earlier),
        }

    def _undo(self, entry: Entry) -> Json:
        call: Call = entry.subject
        ended, attempt = entry.notes.get("ended"), entry.notes.get("attempt")
        if ended:
            state = "compensated" if ended.done else "not_undone"
        elif attempt and attempt.status in ("running", "unknown"):
            state = attempt.status
        elif any(request.status == "open" for request in entry.requests):
            state = "waiting_human"
        else:
            state = "pending"
        return {
            "tool": call.intent.tool,
            "arguments": self._pairs(call.intent.arguments),
            "call_entry": self._order.of_task[call.task.key].number,
            "state": state,
            "error": self._words(None if state == "compensated" else ended.why if ended else attempt and attempt.error),
        }

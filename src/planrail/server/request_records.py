"""What became of a request: who answered it, why it is void, and what came of its call."""

from collections import Counter
from typing import Any, Literal, NamedTuple

from planrail.core.events import Answered
from planrail.core.state import Call, RequestState, RunState
from planrail.text import count, shorten

OutcomeState = Literal["pending", "running", "succeeded", "failed", "unknown", "undone", "not_made"]


class Outcome(NamedTuple):
    state: OutcomeState
    text: str
    error: str | None = None
    request: str | None = None  # that now asks about it


def record_of(state: RunState, request: RequestState) -> dict[str, Any]:
    """`answers` hold users' values whole. `outcome` is None while it is open, or if it is about no call."""
    outcome, successor = outcome_of(state, request), request.successor
    while successor and successor.successor:
        successor = successor.successor
    return {
        "status": request.explained_status,
        "answers": _answers(request),
        "outcome": outcome and outcome._asdict(),
        "replaced_by": successor and successor.id,
    }


def _answers(request: RequestState) -> list[dict[str, Any]]:
    def shown(answer: Answered) -> dict[str, Any]:
        before = request.opened.arguments or {}
        return {name: getattr(answer, name) for name in ("by", "verdict", "at", "comment", "edits")} | {
            "was": answer.edits and {name: before[name] for name in answer.edits if name in before},
            "answer": answer.value,
        }

    return [*map(shown, request.answers)]


def outcome_of(state: RunState, request: RequestState) -> Outcome | None:
    opened = request.opened
    if request.status == "open":
        return None
    if opened.topic == "plan":
        return _under_plan(state, request.calls) if request.calls else None
    if opened.topic == "call":
        return _of_call(state, request.calls[-1]) if request.calls else _before_call(state, request)
    call = None if opened.call is None else state.calls.all[opened.call]
    if call and (opened.details or {}).get("undo"):
        return _of_undo(state, request, call if call.intent.undoes is None else state.calls.all[call.intent.undoes])
    if call and opened.topic == "unknown":
        return _after_doubt(state, call)
    task = state.plan.tasks.get(opened.task or "")
    if task and task.call and task.call.id >= request.calls_before:  # as when it was to be done again
        return _of_call(state, task.call)
    return None


def _before_call(state: RunState, request: RequestState) -> Outcome:
    if request.status == "edited":
        return Outcome("not_made", "The call has not been made under this request. Its new form is asked about afresh.")
    if request.status != "granted":
        return Outcome("not_made", "The call was not made under this request.")
    task = state.plan.tasks.get(request.opened.task or "")
    if state.conversation and task not in state.conversation.chat.own_tasks:
        return Outcome("pending", "The call has not been made yet. It is made when the agent asks for it again.")
    return Outcome("pending", "The call has not been made yet.")


def _of_call(state: RunState, call: Call) -> Outcome:
    task, error = call.task, call.error and shorten(call.error, 2000)
    if call.status == "running":
        return Outcome("running", "The call is being made.")
    if call.status == "unknown":
        asked = call.request.id if call.request and call.request.status == "open" else None
        return Outcome("unknown", "The call may or may not have taken effect.", error, asked)
    if call.undone:
        return Outcome("undone", "The call was made, and has since been undone.")
    if call.status == "returned":
        if task.call is call and task.state == "failed":
            return Outcome("failed", "The call was made, but its step failed.", shorten(task.error or "", 2000))
        said = call.request.answers[-1:] if call.request and call.request.opened.topic == "unknown" else []
        return Outcome("succeeded", f"The call took effect, says {said[0].by}." if said else "The call was made.")
    again = " It will be tried again." if state.plan.waits_for(call) else ""
    if call.is_in_effect:
        return Outcome("failed", f"The call failed, but it took effect.{again}", error)
    if call.may_be_in_effect or call.counted_in:
        return Outcome("unknown", f"The call failed, and may or may not have taken effect.{again}", error)
    return Outcome("pending" if again else "failed", f"The call failed.{again}", error)


def _after_doubt(state: RunState, call: Call) -> Outcome:
    latest = call.task.call
    if latest is None or latest is call:
        return _of_call(state, call)
    outcome = _of_call(state, latest)
    return outcome._replace(text=f"It was tried again. {outcome.text}")


def _of_undo(state: RunState, request: RequestState, call: Call) -> Outcome:
    if call.undone:
        return Outcome("undone", "The call has been undone.")
    undos = [other for other in state.calls.all[request.calls_before :] if other.intent.undoes == call.id]
    if undos and undos[-1].status == "running":
        return Outcome("running", "The call is being undone.")
    asking = next((it.request.id for it in (*undos[-1:], call) if it.request and it.request.status == "open"), None)
    if undos and undos[-1].status == "unknown":
        return Outcome("unknown", "The undo may or may not have taken effect.", undos[-1].error, asking)
    if undos and (asking or call.id not in state.undo.queue):
        return Outcome("failed", "The undo failed.", undos[-1].error, asking)
    if call.id in state.undo.queue:
        return Outcome("pending", "The call has not been undone yet.", None, asking)
    return Outcome("not_made", "The call was not undone.")


_WORST_FIRST: dict[OutcomeState, str] = {
    "unknown": "in doubt",
    "failed": "failed",
    "running": "under way",
    "pending": "to be tried again",
    "undone": "undone",
    "succeeded": "succeeded",
}


def _under_plan(state: RunState, calls: list[Call]) -> Outcome:
    latest = {call.task: call for call in calls}
    found = Counter(_of_call(state, call).state for call in latest.values())
    parts = ", ".join(f"{found[name]:,} {words}" for name, words in _WORST_FIRST.items() if found[name])
    worst = next(name for name in _WORST_FIRST if found[name])
    return Outcome(worst, f"It has covered {count(len(latest), 'call')}: {parts}.")

"""What became of a request: who answered it, why it is void, and what came of its call."""

import time
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from planrail.core.events import Answered
from planrail.core.state import Call, RequestState, RunState
from planrail.text import shorten

OutcomeState = Literal["pending", "running", "succeeded", "failed", "unknown", "undone", "not_made"]


@dataclass(frozen=True)
class Outcome:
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
        "outcome": outcome and asdict(outcome),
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
    outcome = _outcome(state, request)
    if outcome and state.retried_as and outcome.state in ("succeeded", "failed", "unknown"):
        return replace(outcome, text=f"{outcome.text} Run {state.retried_as} has since taken over.")
    return outcome


def _outcome(state: RunState, request: RequestState) -> Outcome | None:
    opened = request.opened
    if request.status == "open":
        return None
    if opened.topic == "plan":
        return _under_plan(state, request) if request.status == "granted" else None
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
    if request.expired(time.time()):
        return Outcome("not_made", "The approval expired before the call was made.")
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
    if undo := undo_in_doubt(state, call):
        asked = undo.request.id if undo.request and undo.request.status == "open" else None
        return Outcome("unknown", "The call was made, and its undo may or may not have taken effect.", None, asked)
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


def undo_in_doubt(state: RunState, call: Call) -> Call | None:
    return next((other for other in state.calls.unknown.values() if other.intent.undoes == call.id), None)


def _after_doubt(state: RunState, call: Call) -> Outcome:
    latest = call.task.call
    if latest is None or latest is call:
        return _of_call(state, call)
    outcome = _of_call(state, latest)
    return replace(outcome, text=f"It was tried again. {outcome.text}")


def _of_undo(state: RunState, request: RequestState, call: Call) -> Outcome:
    if request.status == "rejected":
        return Outcome("not_made", "The call was not undone" + (" then. It has been since." if call.undone else "."))
    if call.undone:
        said = [it.by for it in request.answers if it.verdict == "happened"]
        return Outcome("undone", f"The call has been undone, says {said[0]}." if said else "The call has been undone.")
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
    "pending": "not made yet",
    "not_made": "not made",
    "undone": "undone",
    "succeeded": "succeeded",
}


def _under_plan(state: RunState, request: RequestState) -> Outcome | None:
    """Of all the risky calls that it showed. A conversation's calls are in no plan, and go by their tools."""
    field = "tool" if state.conversation else "step"
    shown = {entry[field] for entry in (request.opened.details or {})["calls"]}
    is_over = bool(state.ended or state.requests.plan_approval is not request or request.expired(time.time()))
    following = [
        it.calls_before for it in state.requests.all.values() if it.opened.topic == "plan" and it.at > request.at
    ]
    since = state.calls.all[request.calls_before : following[0] if following and state.conversation else None]

    def name_of(call: Call) -> str:
        return call.intent.tool if state.conversation else call.task.path

    made = {call.task: call for call in since if call.intent.undoes is None and name_of(call) in shown}
    found = Counter(_of_call(state, call).state for call in made.values())
    found["not_made" if is_over else "pending"] += len(shown - {*map(name_of, made.values())})
    if not (states := [name for name in _WORST_FIRST if found[name]]):
        return None
    parts = ", ".join(f"{found[name]:,} {_WORST_FIRST[name]}" for name in states)
    has_succeeded = state.ended and state.ended.state == "succeeded"  # so what was not made was not needed
    worst = states[1] if has_succeeded and states[0] == "not_made" and states[1:] else states[0]
    return Outcome(worst, f"Its risky calls: {parts}.")

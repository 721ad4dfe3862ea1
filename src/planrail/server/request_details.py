"""What an approver is shown of a request: the exact call, its evidence, and the forms to answer it with."""

from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

from planrail.core import scopes
from planrail.core.admission import needs_result
from planrail.core.conversation.provenance import leaves
from planrail.core.fold import iter_applied
from planrail.core.run_labels import label_of
from planrail.core.state import RequestState, RunState, Task
from planrail.core.turn import TurnContext
from planrail.core.view import plain, request_view
from planrail.journal.records import History
from planrail.server.abridging import each_abridged, shortened
from planrail.server.request_records import record_of
from planrail.text import brief

_MAX_EVIDENCE = 20
# A closed request's evidence never changes, and finding it means folding the run again.
_past_evidence: WeakKeyDictionary[RequestState, dict[str, Any]] = WeakKeyDictionary()


def describe(history: History, state: RunState, request: RequestState) -> dict[str, Any]:
    turn, opened = TurnContext(state), request.opened
    spec, shown = turn.config.specs.get(opened.tool or ""), for_review(turn, request)
    is_in_doubt = request.status == "open" and opened.kind == "unknown_outcome"
    if request.status != "open" and request not in _past_evidence:
        _past_evidence[request] = _evidence_when_asked(history, request)
    return (
        shown
        | (_evidence_for(turn, request) if request.status == "open" else _past_evidence[request])
        | {
            "created": request.at,
            "description": spec.description if spec else None,
            "version": opened.version,
            "schema": _schema(turn, request),
            "needs_result": is_in_doubt and needs_result(turn, request),
            "summary_as_asked": opened.summary,
            "run_label": label_of(state),
            "run_detail": state.stopping.detail if state.stopping else None,
            "retried_as": state.retried_as,
        }
    )


def for_review(turn: TurnContext, request: RequestState) -> dict[str, Any]:
    state, shown = turn.state, plain(request_view(request, lambda value: value), lambda value: value)
    for answer in request.answers if request.opened.topic == "call" else ():
        for name in answer.edits or ():
            before = request.opened.arguments or {}
            was = brief(before[name], 200) if name in before else "not given"
            if name not in before or before[name] != (request.arguments or {}).get(name):
                shown["sources"][name] = f"edited by {answer.by}, was {was}"
    return (
        shown
        | record_of(state, request)
        | {
            "run": state.id,
            "conversation": state.started.conversation,
            "goal": state.objective.goal,
            "requester": state.started.principal["name"],
            "risk": risk_of(turn, request),
        }
    )


def in_brief(state: RunState, ids: list[str]) -> list[dict[str, Any]]:
    """For reviewing many at once. `abridged` names the arguments that are cut."""
    turn, found = TurnContext(state), []
    for request in filter(None, map(state.requests.all.get, ids)):
        whole = request.arguments or {}
        arguments = each_abridged(whole)
        cut = [name for name in whole if arguments[name] is not whole[name]]
        found.append(for_review(turn, request) | {"arguments": arguments, "abridged": cut})
    return found


def _schema(turn: TurnContext, request: RequestState) -> dict[str, Any] | None:
    """Of what a person may type: edits, an answer, or the result of a call in doubt."""
    opened = request.opened
    if opened.topic == "budget":
        return {"type": "object", "properties": {name: {"type": "number"} for name in opened.arguments or {}}}
    if opened.topic == "question":
        return (opened.details or {}).get("schema")
    spec = turn.config.specs.get(opened.tool or "")
    if spec is None or (opened.details or {}).get("undo"):
        return None
    return spec.parameters if opened.topic == "call" else spec.returns if opened.kind == "unknown_outcome" else None


def risk_of(turn: TurnContext, request: RequestState) -> str | None:
    spec = turn.config.specs.get(request.opened.tool or "")
    return request.opened.risk or (spec.risk if spec else None)


def _evidence_when_asked(history: History, request: RequestState) -> dict[str, Any]:
    """Steps may since have been redone, undone or removed."""
    then = RunState()
    if request.opened.task:
        for _ in iter_applied(then, history.turns):
            if request.id in then.requests.all:
                return _evidence_for(TurnContext(then), request)
    return {"evidence": [], "more_evidence": 0}


def _evidence_for(turn: TurnContext, request: RequestState) -> dict[str, Any]:
    tasks, upstream = turn.state.plan.tasks, []
    if task := tasks.get(request.opened.task or ""):
        upstream = _earlier_calls(turn, task) if turn.state.conversation else _upstream(turn, task)
    return {
        "evidence": [_evidence(turn, tasks[step]) for step in upstream[:_MAX_EVIDENCE]],
        "more_evidence": max(0, len(upstream) - _MAX_EVIDENCE),
    }


def _upstream(turn: TurnContext, task: Task) -> list[str]:
    """Nearest first, and of those, the ones that the arguments came from."""
    found: dict[str, None] = {}
    for start in reversed(scopes.lineage(task)):
        waiting, beside = deque([start]), turn.state.plan.beside(start)
        while waiting:
            node = turn.node_of(waiting.popleft())
            fresh = [beside[id] for id in dict.fromkeys([*node.sources, *node.follows]) if beside[id].key not in found]
            found |= dict.fromkeys(step.key for step in fresh)
            waiting += fresh
    return list(found)


def _earlier_calls(turn: TurnContext, task: Task) -> list[str]:
    """Those whose results hold its arguments, then those that it rests on."""
    holders = map(turn.heard.in_a_result, leaves(turn.state.plan.definitions[task.key]["arguments"]))
    readers = [name for reading in (task.basis or {}).values() for name in (reading.through, reading.task) if name]
    return list(dict.fromkeys([*(holder.key for holder in holders if holder), *readers]))


def _evidence(turn: TurnContext, step: Task) -> dict[str, Any]:
    """With the look-up's own arguments, since an id that it returned says nothing of what was looked up."""
    tool = turn.state.plan.definition_of(step).get("tool")
    spec = turn.config.specs.get(tool or "")
    return {
        "step": step.key,
        "tool": tool,
        "state": step.state,
        "arguments": each_abridged(step.call.intent.arguments) if step.call else None,
        "result": shortened(step.result, 2000),
        "error": step.error,
        "criteria": [*(spec.success_criteria if spec else ()), *turn.node_of(step).step.success_criteria],
        "labels": sorted({label for label, _ in step.labels}),
    }

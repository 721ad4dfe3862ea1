"""A run as the console draws it: its graph, timeline, budget, plan versions and single steps."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from planrail import values
from planrail.core import events as e
from planrail.core.state import RunState
from planrail.core.turn import TurnContext
from planrail.core.view import plain, view
from planrail.journal.records import History
from planrail.plans.graph import Graph, Node
from planrail.server.errors import not_found
from planrail.tools.spec import ToolSpec

_ABRIDGED = 2000
MAX_SPANS = 5000


def abridged(value: Any) -> Any:
    text = values.dumps(value)
    return value if len(text) <= _ABRIDGED else f"{text[:_ABRIDGED]}… ({len(text):,} characters in all)"


def drawn(graph: Graph, specs: Mapping[str, ToolSpec], took: Mapping[str, float] | None = None) -> dict[str, Any]:
    """The critical path goes by the time that steps took, and for the rest by their tools' estimates."""

    def seconds(node: Node) -> float:
        return (took or {}).get(node.id, getattr(specs.get(node.step.tool or ""), "duration", 0)) + 1e-6

    nodes = [
        {
            "id": node.id,
            "tool": node.step.tool,
            "goal": node.step.goal,
            "risk": getattr(specs.get(node.step.tool or ""), "risk", None),
            "follows": list(node.follows),
            "needs": list(node.needs),
        }
        for node in graph.order
    ]
    return {"nodes": nodes, "groups": graph.groups(), "critical_path": graph.critical_path(seconds)}


def _calls_in_order(turn: TurnContext) -> dict[str, Any]:
    """A conversation's calls, which have no graph."""
    nodes: list[dict[str, Any]] = [
        {"id": id, "tool": it["tool"], "goal": None, "risk": getattr(turn.config.specs.get(it["tool"]), "risk", None)}
        | {"follows": [], "needs": []}
        for id, it in turn.state.plan.definitions.items()
    ]
    return {"nodes": nodes, "groups": [], "critical_path": []}


def overview(history: History, state: RunState) -> dict[str, Any]:
    run, turn, spans = view(state), TurnContext(state), timeline(history, state)
    took: dict[str, float] = {}
    for span in spans:
        if span["kind"] == "call" and span["end"]:
            took[span["step"]] = max(took.get(span["step"], 0), span["end"] - span["start"])
    graph = _calls_in_order(turn) if state.conversation else drawn(turn.graph, turn.config.specs, took)
    for node in graph["nodes"]:
        step = run.steps[node["id"]]
        node["state"], node["waived"] = step.state, step.waived
        node["items"] = [sum(it.state == "succeeded" for it in step.items), len(step.items)] if step.items else None
    limits, in_effect = (
        turn.config.budget,
        (turn.config.specs.get(call.intent.tool) for call in state.calls.in_effect()),
    )
    return {
        **{
            name: getattr(run, name)
            for name in ("id", "state", "reason", "detail", "goal", "plan_version", "open_risks", "rolled_back")
        },
        "conversation": run.conversation,
        "watch_only": run.watch_only,
        "output": abridged(run.output),
        "inputs": {name: abridged(value) for name, value in state.objective.inputs.items()},
        "requester": state.started.principal["name"],
        "planner": state.planning.planner,
        "bundle": run.bundle,
        "created": state.created,
        "requests": [{"id": request.id, "approved_by": request.approved_by} for request in run.requests],
        "diagnostics": [diagnostic.to_dict() for diagnostic in run.diagnostics],
        "can_roll_back": bool(
            (state.ended or state.conversation)
            and not state.undo.queue
            and any(spec and spec.can_undo for spec in in_effect)
        ),
        "is_undoing": bool((state.ended or state.conversation) and state.undo.queue),
        "graph": graph,
        "timeline": spans[:MAX_SPANS],
        "spans": len(spans),
        "now": time.time(),
        "budget": {
            name: {"used": used, "limit": getattr(limits, name)} for name, used in state.usage.by_limit().items()
        },
        "usage": run.usage,
    }


def timeline(history: History, state: RunState) -> list[dict[str, Any]]:
    """Calls, decisions and waits for people, in the order that they began. `end` is None while one lasts."""
    spans: dict[tuple[str, Any], dict[str, Any]] = {}
    waits: dict[str | None, list[str]] = {}

    def begin(kind: str, key: Any, task: str | None, name: str, at: float) -> None:
        step = state.plan.tasks[task].step if task in state.plan.tasks else task
        spans[kind, key] = {"kind": kind, "step": step, "task": task, "name": name, "start": at, "end": None}

    def end(kind: str, key: Any, at: float, outcome: str | None = None) -> None:
        if (span := spans.get((kind, key))) and span["end"] is None:
            span |= {"end": at, "outcome": outcome}

    def end_waits(tasks: Iterable[str | None], at: float) -> None:
        for id in [id for task in tasks for id in waits.pop(task, ())]:
            end("wait", id, at)

    for at, event in ((turn.at, event) for turn in history.turns for event in turn.events):
        match event:
            case e.CallStarted():
                begin("call", event.call, event.task, event.tool if event.undoes is None else f"undo {event.tool}", at)
            case e.CallEnded():
                end("call", event.call, at, event.outcome)
            case e.PlannerAsked():
                begin("planning", event.turn, event.step, "planning", at)
            case e.Decided():
                end("planning", event.turn, at)
            case e.RequestOpened():
                begin("wait", event.id, event.task, event.kind.replace("_", " "), at)
                waits.setdefault(event.task, []).append(event.id)
            case e.RequestClosed():
                end("wait", event.id, at)
            case e.Answered() if event.request not in state.requests.open:
                spans["wait", event.request]["end"] = at  # of two approvers, the later
            case e.WentStale():
                stale = set(event.steps)
                end_waits([task for task in waits if task and task.partition("[")[0] in stale], at)
            case e.TaskEnded():
                end_waits([event.task], at)
                if event.state == "failed" and event.call is not None and (span := spans.get(("call", event.call))):
                    span["outcome"] = "failed"
    lasting: set[tuple[str, Any]] = {("call", id) for id in state.calls.running} | {
        ("wait", id) for id in state.requests.open
    }
    lasting.add(("planning", state.planning.asked.turn if state.planning.asked else None))
    for key in spans.keys() - lasting:
        end(*key, state.updated)
    return list(spans.values())


def versions(history: History) -> list[dict[str, Any]]:
    """Each plan that was accepted, with the steps that differ from the one before."""
    found: list[dict[str, Any]] = []
    steps: dict[str, Any] = {}
    trigger = reason = None
    for at, event in ((turn.at, event) for turn in history.turns for event in turn.events):
        if isinstance(event, e.PlannerAsked):
            trigger = event.trigger
        elif isinstance(event, e.Decided):
            reason = event.decision.get("reason_summary") if isinstance(event.decision, dict) else None
        elif isinstance(event, e.PlanAccepted):
            after = dict.fromkeys(event.remove or ()) | {step["id"]: step for step in event.upsert}
            changes = [{"step": id, "before": steps.get(id), "after": new} for id, new in after.items()]
            steps |= after
            about = {"version": event.version, "at": at, "trigger": trigger, "reason": reason, "diff": event.diff or []}
            found.append(about | {"changes": [change for change in changes if change["before"] != change["after"]]})
    return found


def step_detail(state: RunState, id: str) -> dict[str, Any]:
    if id not in state.plan.steps:
        raise not_found("step", id)
    labels = sorted({label for label, _ in state.plan.steps[id].labels})
    return {
        "id": id,
        "definition": state.plan.definitions[id],
        "labels": labels,
        **plain(view(state).steps[id], lambda value: value),
    }

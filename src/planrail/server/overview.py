"""A run as the console draws it: its graph, timeline, budget and plan versions."""

import time
from collections.abc import Mapping
from typing import Any

from planrail.core import events as e
from planrail.core.admission import admit
from planrail.core.run_labels import label_of
from planrail.core.state import RunState
from planrail.core.turn import TurnContext
from planrail.core.view import joint_state, output_of, tasks_by_path, view
from planrail.errors import Refused
from planrail.journal.records import History
from planrail.plans.flat_graph import flattened, what_it_does
from planrail.plans.graph import Graph, Node
from planrail.server import effects
from planrail.server.abridging import abridged, each_abridged
from planrail.server.hints import for_callers
from planrail.server.timeline import timeline
from planrail.tools.spec import ToolSpec

MAX_SPANS = 5000


def drawn(graph: Graph, specs: Mapping[str, ToolSpec], took: Mapping[str, float] | None = None) -> dict[str, Any]:
    """The critical path goes by the time that steps took, and for the rest by their tools' estimates."""

    def seconds(node: Node) -> float:
        return (took or {}).get(node.id, getattr(specs.get(node.step.tool or ""), "duration", 0)) + 1e-6

    whole, graph = graph, flattened(graph)
    nodes = [
        {
            "id": node.id,
            "does": what_it_does(node),
            "tool": node.step.tool,
            "goal": node.step.goal,
            "risk": getattr(specs.get(node.step.tool or ""), "risk", None),
            "follows": list(node.follows),
            "needs": list(node.stopped_by),
        }
        | ({"source": line.model_dump()} if (line := whole.source_line(node.id.rstrip("/"))) else {})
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


def overview(history: History, state: RunState, *, with_timeline: bool = True) -> dict[str, Any]:
    run, turn, spans = view(state), TurnContext(state), timeline(history, state)
    took: dict[str, float] = {}
    for span in spans:
        if span["kind"] == "call" and span["end"] and not span["undo"]:
            took[span["step"]] = max(took.get(span["step"], 0), span["end"] - span["start"])
    graph = _calls_in_order(turn) if state.conversation else drawn(turn.graph, turn.config.specs, took)
    by_path = tasks_by_path(state)
    for node in graph["nodes"]:
        tasks = by_path.get(node["id"].rstrip("/"), [])
        times = [unit for task in tasks for unit in task.units()]
        node["state"] = joint_state(tasks)
        node["seconds"] = took.get(node["id"])
        node["waived"] = next((it.call.intent.waived for it in tasks if it.call), None)
        is_repeated = len(tasks) > 1 or any(task.items for task in tasks)
        node["items"] = [sum(it.state == "succeeded" for it in times), len(times)] if is_repeated else None
    limits, in_effect = (
        turn.config.budget,
        (turn.config.specs.get(call.intent.tool) for call in state.calls.possibly_in_effect()),
    )
    return {
        **{
            name: getattr(run, name)
            for name in ("id", "state", "reason", "detail", "goal", "plan_version", "open_risks", "rolled_back")
        },
        "conversation": run.conversation,
        "watch_only": run.watch_only,
        **{name: getattr(run, name) for name in ("failed_items", "retries", "retried_as")},
        "output": abridged(run.output),
        "inputs": each_abridged(state.objective.inputs),
        "requester": state.started.principal["name"],
        "planner": state.planning.planner,
        "bundle": run.bundle,
        "created": state.created,
        "ended": _end_of(history) if state.ended else None,
        "label": label_of(state),
        "cancelled": state.cancelled,
        "effects": effects.groups(state),
        "requests": [{"id": it.id, "approved_by": it.approved_by, "topic": it.details["topic"]} for it in run.requests],
        "diagnostics": [for_callers(diagnostic).to_dict() for diagnostic in run.diagnostics],
        "can_roll_back": bool(
            (state.ended or state.conversation)
            and not (state.undo.queue or state.retried_as or (state.ended and state.requests.open))
            and any(spec and spec.can_undo for spec in in_effect)
        ),
        "can_retry": _can_retry(state),
        "is_undoing": bool((state.ended or state.conversation) and state.undo.queue),
        "graph": graph,
        "timeline": spans[:MAX_SPANS] if with_timeline else [],
        "spans": len(spans),
        "now": time.time(),
        "budget": {
            name: {"used": used, "limit": getattr(limits, name)} for name, used in state.usage.by_limit().items()
        },
        "usage": run.usage,
    }


def _end_of(history: History) -> float:
    return next(turn.at for turn in reversed(history.turns) if any(type(it) is e.RunEnded for it in turn.events))


def inputs_and_output(state: RunState) -> dict[str, Any]:
    """Whole, and with the defaults that the plan declares."""
    declared = state.plan.header.get("inputs", {})
    defaults = {name: it["default"] for name, it in declared.items() if isinstance(it, dict) and "default" in it}
    return {"inputs": defaults | state.objective.inputs, "output": output_of(state)}


def _can_retry(state: RunState) -> bool:
    try:
        admit(state, e.RetryRequested("", ""), lambda _: False)
    except Refused:
        return False
    return not state.retried_as


def versions(history: History) -> list[dict[str, Any]]:
    """Each plan that was accepted, with the steps that differ from the one before."""
    found: list[dict[str, Any]] = []
    steps: dict[str, Any] = {}
    trigger = reason = None
    first = history.turns[0].events[0]
    inherited = [e.Turn(at, [*map(e.decode, stored)]) for at, stored in getattr(first, "inherited", None) or ()]
    for at, event in ((turn.at, event) for turn in (*inherited, *history.turns) for event in turn.events):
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

"""A run as the console draws it: its graph, timeline, budget, plan versions and single steps."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.core import events as e
from planrail.core.admission import admit
from planrail.core.state import RunState
from planrail.core.turn import TurnContext
from planrail.core.view import StepStatus, joint_state, plain, step_view, tasks_by_path, view
from planrail.errors import Refused
from planrail.journal.records import History
from planrail.plans.definitions import is_part_of
from planrail.plans.flat_graph import flattened, what_it_does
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


def overview(history: History, state: RunState) -> dict[str, Any]:
    run, turn, spans = view(state), TurnContext(state), timeline(history, state)
    took: dict[str, float] = {}
    for span in spans:
        if span["kind"] == "call" and span["end"]:
            took[span["step"]] = max(took.get(span["step"], 0), span["end"] - span["start"])
    graph = _calls_in_order(turn) if state.conversation else drawn(turn.graph, turn.config.specs, took)
    by_path = tasks_by_path(state)
    for node in graph["nodes"]:
        tasks = by_path.get(node["id"].rstrip("/"), [])
        times = [unit for task in tasks for unit in task.units()]
        node["state"] = joint_state(tasks)
        node["waived"] = next((it.call.intent.waived for it in tasks if it.call), None)
        is_repeated = len(tasks) > 1 or any(task.items for task in tasks)
        node["items"] = [sum(it.state == "succeeded" for it in times), len(times)] if is_repeated else None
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
        **{name: getattr(run, name) for name in ("failed_items", "retries", "retried_as")},
        "output": abridged(run.output),
        "inputs": {name: abridged(value) for name, value in state.objective.inputs.items()},
        "requester": state.started.principal["name"],
        "planner": state.planning.planner,
        "bundle": run.bundle,
        "created": state.created,
        "requests": [{"id": it.id, "approved_by": it.approved_by, "topic": it.details["topic"]} for it in run.requests],
        "diagnostics": [diagnostic.to_dict() for diagnostic in run.diagnostics],
        "can_roll_back": bool(
            (state.ended or state.conversation)
            and not (state.undo.queue or state.retried_as)
            and any(spec and spec.can_undo for spec in in_effect)
        ),
        "can_retry": _can_retry(state),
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


def _can_retry(state: RunState) -> bool:
    try:
        admit(state, e.RetryRequested("", ""), lambda _: False)
    except Refused:
        return False
    return not state.retried_as


def timeline(history: History, state: RunState) -> list[dict[str, Any]]:
    """Calls, decisions and waits for people, in the order that they began. `end` is None while one lasts."""
    spans: dict[tuple[str, Any], dict[str, Any]] = {}
    waits: dict[str | None, list[str]] = {}

    def begin(kind: str, key: Any, task: str | None, name: str, at: float) -> None:
        step = state.plan.tasks[task].path if task in state.plan.tasks else task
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
            case e.Signalled():
                end("wait", event.request, at)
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
                stale = {id for id in event.steps if "/" not in id}
                inner = [key for key in event.steps if "/" in key]
                end_waits(
                    [
                        it
                        for it in waits
                        if it and (re.split(r"[\[/]", it)[0] in stale or any(is_part_of(it, key) for key in inner))
                    ],
                    at,
                )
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


def step_detail(state: RunState, id: str) -> dict[str, Any]:
    """`id` is a task's key, or the path of a step in a body, whose runs are then shown as its items."""
    path = id.rstrip("/")
    if task := state.plan.tasks.get(path):
        tasks, definition, shown = [task], state.plan.definition_of(task), step_view(state, task)
    elif not state.conversation and (node := TurnContext(state).graph.inner.get(path)):
        tasks, definition = (
            tasks_by_path(state).get(path, []),
            node.step.model_dump(by_alias=True, exclude_defaults=True),
        )
        items = [step_view(state, task) for task in tasks]
        shown = StepStatus(joint_state(tasks), node.tool, None, None, None, 0, None, items)
        line = TurnContext(state).graph.source_line(path)
        shown = replace(shown, source=str(line) if line else None)
    else:
        raise not_found("step", id)
    labels = sorted({label for task in tasks for label, _ in task.labels})
    return {"id": id, "definition": definition, "labels": labels, **plain(shown, lambda value: value)}

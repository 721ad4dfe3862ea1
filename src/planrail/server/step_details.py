"""One step of a run, and its items."""

import contextlib
from collections import Counter
from dataclasses import replace
from typing import Any

from planrail.core.state import RunState, Task
from planrail.core.state.transitions import TaskState
from planrail.core.turn import TurnContext
from planrail.core.view import StepStatus, joint_state, plain, step_view, tasks_by_path
from planrail.errors import PlanrailError
from planrail.server.abridging import abridged, each_abridged
from planrail.server.errors import not_found
from planrail.server.request_records import record_of
from planrail.text import shorten

_FAILED_FIRST: tuple[TaskState, ...] = (
    "failed",
    "unknown",
    "waiting_human",
    "running",
    "cancelled",
    "pending",
    "compensated",
    "succeeded",
    "skipped",
)
_MOST_REQUESTS = 20


def step_detail(state: RunState, id: str, *, with_items: bool = True) -> dict[str, Any]:
    """`id` is a task's key, or the path of a step in a body, whose runs are then shown as its items."""
    path = id.rstrip("/")
    if task := state.plan.tasks.get(path):
        tasks, definition, shown = [task], state.plan.definition_of(task), step_view(state, task)
    else:
        tasks, graph = _runs_of(state, path), TurnContext(state).graph
        node, line = graph.inner[path], graph.source_line(path)
        definition = node.step.model_dump(by_alias=True, exclude_defaults=True)
        items = [step_view(state, task) for task in tasks]
        shown = StepStatus(
            joint_state(tasks), node.tool, None, None, None, 0, None, items, source=str(line) if line else None
        )
    has_parts = bool(shown.items or shown.steps)
    if not with_items:
        shown = replace(shown, items=None, steps=None)
    asked = [request for request in state.requests.all.values() if request.opened.task == path]
    return plain(shown, lambda value: value) | {
        "id": id,
        "definition": definition,
        "labels": sorted({label for task in tasks for label, _ in task.labels}),
        "has_parts": has_parts,
        "requests": [{"id": it.id, "kind": it.opened.kind, **record_of(state, it)} for it in asked[-_MOST_REQUESTS:]],
        "more_requests": max(0, len(asked) - _MOST_REQUESTS),
    }


def _runs_of(state: RunState, path: str) -> list[Task]:
    if state.conversation or not state.plan.version or path not in TurnContext(state).graph.inner:
        raise not_found("step", path)
    return tasks_by_path(state).get(path, [])


def parts(state: RunState, id: str, only: str | None, limit: int, offset: int) -> dict[str, Any]:
    """A page of its items, failed ones first, or of the steps of its body."""
    task, turn = state.plan.tasks.get(path := id.rstrip("/")), TurnContext(state)
    is_body = bool(task and task.items is None and task.body)
    tasks = _runs_of(state, path) if task is None else task.items or list((task.body or {}).values())
    states = {part: joint_state([part]) for part in tasks}
    wanted = [part for part in tasks if only in (None, states[part])]
    if not is_body:
        wanted.sort(key=lambda part: _FAILED_FIRST.index(states[part]))
    counts = Counter(states.values())
    return {
        "items": [_row(turn, part, is_body) | {"state": states[part]} for part in wanted[offset : offset + limit]],
        "next": offset + limit if offset + limit < len(wanted) else None,
        "total": len(wanted),
        "counts": {name: counts[name] for name in _FAILED_FIRST if counts[name]},
        "kind": "step" if is_body else "item",
    }


def _row(turn: TurnContext, task: Task, is_a_step: bool) -> dict[str, Any]:
    arguments = task.call.intent.arguments if task.call else task.request.arguments if task.request else None
    row = {
        "key": task.key,
        "tool": turn.state.plan.definition_of(task).get("tool"),
        "arguments": arguments and each_abridged(arguments, 200),
        "result": abridged(task.result, 200),
        "error": task.error and shorten(task.error, 500),
    }
    if arguments is None and not is_a_step:
        with contextlib.suppress(PlanrailError, LookupError):  # the list may come from a step that has been undone
            row["item"] = abridged(turn.variables(task)["item"], 200)
    return row

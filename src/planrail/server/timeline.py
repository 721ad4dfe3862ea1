"""When a run called tools, planned and waited."""

import re
from collections.abc import Iterable
from typing import Any

from planrail.core import events as e
from planrail.core.state import RunState
from planrail.journal.records import History
from planrail.plans.definitions import is_part_of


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
                spans["call", event.call]["undo"] = event.undoes is not None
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

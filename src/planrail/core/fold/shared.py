"""The table of what each event does, and the changes that several kinds of event share."""

from collections.abc import Callable
from typing import Any, TypeVar

from planrail.core import events as e
from planrail.core.fold.effects import set_effect
from planrail.core.state import Call, Request, RunState, Task
from planrail.plans.facts import Atom
from planrail.tools.resources import PathIndex

E = TypeVar("E", bound=e.Event)
APPLY: dict[type, Callable[[RunState, Any], None]] = {}


def on(kind: type[E]) -> Callable[[Callable[[RunState, E], None]], None]:
    return lambda function: APPLY.__setitem__(kind, function)


def set_fact(state: RunState, source: Task | None, atom: Atom, holds: bool) -> None:
    state.fact_log.append((source, atom, holds))
    state.fact_sources[atom] = source
    (state.facts.add if holds else state.facts.discard)(atom)


def withdraw_facts(state: RunState, tasks: set[Task]) -> None:
    if tasks and any(entry[0] in tasks for entry in state.fact_log):
        state.facts = state.facts_without(tasks)
        state.fact_log = [entry for entry in state.fact_log if entry[0] not in tasks]
        state.fact_sources = {atom: source for source, atom, _ in state.fact_log}


def close(state: RunState, request: Request, status: str) -> None:
    request.status = status
    state.open_requests.pop(request.id, None)
    if state.phase == "waiting_human" and not state.open_requests:
        state.phase = "pending"
    task = state.tasks.get(request.opened.task or "")
    if task and task.request is request and task.state == "waiting_human":
        task.state = "pending"


def withdraw_request(state: RunState, task: Task) -> None:
    if task.request and task.request.status in ("open", "granted", "edited"):
        close(state, task.request, "void: its step was changed, stopped or made stale")


def watch_path(state: RunState, resource: str) -> None:
    state.read_paths = state.read_paths or PathIndex()
    state.read_paths.add(resource)


def settle_unknown(state: RunState, call: Call, happened: bool, result: Any) -> None:
    """On the word of `reconcile` or of a person."""
    settle(state, call, happened, result)
    set_effect(state, call, "yes" if happened else "no")


def settle(state: RunState, call: Call, returned: bool, result: Any) -> None:
    state.unknown.pop(call.id, None)
    if call.request and call.request.status == "open":
        close(state, call.request, "settled: the call's outcome is known")
    call.status, call.ended_before = "returned" if returned else "failed", len(state.calls)
    if call.intent.writes:
        state.writers.append(call)
    if returned and call.intent.undoes is None:
        call.result = result

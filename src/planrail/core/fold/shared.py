"""The table of what each event does, and the changes that several kinds of event share."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast

from planrail.core import events as e
from planrail.core.state import Call, RequestState, RunState, Task
from planrail.core.state import transitions as t
from planrail.tools.resources import PathIndex

E = TypeVar("E", bound=e.Event)
HANDLERS: dict[type, Callable[[RunState, Any], None]] = {}


def on(*kinds: type[E]) -> Callable[[Callable[[RunState, E], None]], None]:
    return lambda handler: HANDLERS.update(dict.fromkeys(kinds, handler))


def _note_transition(state: RunState, what: str, table: Mapping[Any, set[Any]], old: str, new: str) -> None:
    if new not in table[old] and new != old:
        state.unlisted_transitions.append(f"{what}: {old} -> {new}")


def set_phase(state: RunState, phase: t.RunPhase) -> None:
    _note_transition(state, "run", t.RUN_PHASES, state.phase, phase)
    state.phase = phase


def set_task_state(state: RunState, task: Task, new: t.TaskState) -> None:
    _note_transition(state, "task", t.TASK_STATES, task.state, new)
    task.state = new


def set_call_status(state: RunState, call: Call, status: t.CallStatus) -> None:
    _note_transition(state, "call", t.CALL_STATUSES, call.status, status)
    call.status = status
    if call.intent.counts:
        state.calls.to_recount.append(call)


def set_call_effect(state: RunState, call: Call, effect: t.Effect) -> None:
    _note_transition(state, "effect", t.EFFECTS, call.effect, effect)
    call.effect = effect
    if call.intent.counts:
        state.calls.to_recount.append(call)


def set_request_status(state: RunState, request: RequestState, status: t.RequestStatus) -> None:
    _note_transition(state, "request", t.REQUEST_STATUSES, request.status, status)
    request.status, request.closed_as = status, None


def close_request(state: RunState, request: RequestState, closed_as: str) -> None:
    """`closed_as` is the new status, with any cause after it, as in "void: it has expired"."""
    set_request_status(state, request, cast(t.RequestStatus, re.split("[: ]", closed_as, maxsplit=1)[0]))
    request.closed_as = closed_as
    state.requests.open.pop(request.id, None)
    state.requests.open_about_the_run.pop(request.id, None)
    if state.phase == "waiting_human" and not state.requests.open:
        set_phase(state, "pending")
    task = state.plan.tasks.get(request.opened.task or "")
    if task and task.request is request and task.state == "waiting_human":
        set_task_state(state, task, "pending")


def withdraw_request(state: RunState, task: Task, cause: str) -> None:
    if task.request and task.request.status in ("open", "granted", "edited"):
        close_request(state, task.request, "void: its step was changed, stopped or made stale")
        task.request.cause = cause


def why_not_called(state: RunState, otherwise: str) -> str:
    if state.stopping is None or state.stopping.mode == "drain":
        return otherwise
    return f"the run was stopped. {state.stopping.detail}"


def watch_path(state: RunState, resource: str) -> None:
    state.resources.read_paths = state.resources.read_paths or PathIndex()
    state.resources.read_paths.add(resource)


def settle(state: RunState, call: Call, returned: bool, result: Any) -> None:
    """The call is no longer open."""
    state.calls.unknown.pop(call.id, None)
    if call.request and call.request.status == "open":
        close_request(state, call.request, "settled: the call's outcome is known")
    set_call_status(state, call, "returned" if returned else "failed")
    call.ended_before = len(state.calls.all)
    if call.intent.writes:
        state.calls.writers.append(call)
    if returned and call.intent.undoes is None:
        call.result = result


@lru_cache(maxsize=1024)
def _stem(tool: str) -> str:
    return re.sub(r"[^\w-]", "_", tool[:60])


def new_conversation_task(state: RunState, tool: str, arguments: e.Json) -> Task:
    assert state.conversation
    plan, number = state.plan, len(state.plan.steps) + 1
    id = f"{_stem(tool)}-{number}"
    task = plan.steps[id] = plan.tasks[id] = Task(id, id, 0, written_in=number, taint=state.conversation.labels)
    plan.definitions[id] = {"id": id, "tool": tool, "arguments": arguments}
    return task

"""Requests over HTTP: what an approver is shown, and who may answer what."""

from collections import deque
from typing import Any

from planrail.core import scopes
from planrail.core.conversation.provenance import leaves
from planrail.core.state import RequestState, RunState, Task
from planrail.core.turn import TurnContext
from planrail.core.view import plain, request_view
from planrail.server.auth.permissions import ANSWER, READ, Caller
from planrail.server.errors import ApiError, not_found
from planrail.server.overview import abridged
from planrail.server.service import Service, require_no_looser

_MAX_EVIDENCE = 20


async def _find(
    service: Service, caller: Caller, id: str, permission: str, *, own_will_do: bool
) -> tuple[RunState, RequestState]:
    try:
        run = service.find(caller, id.rpartition("-")[0], permission, own_will_do=own_will_do)
    except ApiError as refusal:
        raise not_found("request", id) if refusal.status == 404 else refusal from None
    await service.supervisor.apply_setup(service.state(run.id))
    state = service.state(run.id)
    if id not in state.requests.all:
        raise not_found("request", id)
    return state, state.requests.all[id]


async def describe(service: Service, caller: Caller, id: str) -> dict[str, Any]:
    state, request = await _find(service, caller, id, READ, own_will_do=True)
    turn, opened = TurnContext(state), request.opened
    spec, task = turn.config.specs.get(opened.tool or ""), state.plan.tasks.get(opened.task or "")
    later = [
        other.id for other in state.requests.open.values() if other.opened.task == opened.task and other is not request
    ]
    upstream = []
    if task and request.status == "open":
        upstream = _earlier_calls(turn, task) if state.conversation else _upstream(turn, task)
    return plain(request_view(request), lambda value: value) | {
        "status": request.status_text,
        "replaced_by": later[0] if later and request.status != "open" else None,
        "run": state.id,
        "goal": state.objective.goal,
        "requester": state.started.principal["name"],
        "created": request.at,
        "risk": _risk(turn, request),
        "description": spec.description if spec else None,
        "version": opened.version,
        "evidence": [_evidence(turn, state.plan.tasks[step]) for step in upstream[:_MAX_EVIDENCE]],
        "more_evidence": max(0, len(upstream) - _MAX_EVIDENCE),
        "problem": service.problem(state),
    }


def _risk(turn: TurnContext, request: RequestState) -> str | None:
    spec = turn.config.specs.get(request.opened.tool or "")
    return request.opened.risk or (spec.risk if spec else None)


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
        "arguments": {name: abridged(value) for name, value in step.call.intent.arguments.items()}
        if step.call
        else None,
        "result": abridged(step.result),
        "error": step.error,
        "criteria": [*(spec.success_criteria if spec else ()), *turn.node_of(step).step.success_criteria],
        "labels": sorted({label for label, _ in step.labels}),
    }


async def answer(service: Service, caller: Caller, ids: list[str], verb: str, **fields: Any) -> dict[str, Any]:
    """`verb` is the runtime's method. A requester may answer a run's question, but may approve nothing by that."""
    state, _ = await _find(service, caller, ids[0], ANSWER, own_will_do=verb == "answer")
    probed: list[object] = [None]
    for id in ids:
        if (request := state.requests.all.get(id)) is None:
            raise not_found("request of this run", id)
        _require_authority(service, caller, state, request, verb, fields.get("edits"))
        if verb == "approve" and request.status == "open" and request.opened.versions not in probed:
            probed.append(request.opened.versions)
            await _require_unchanged(service, state, request)
    await getattr(service.runtime, verb)(ids if ids[1:] else ids[0], **fields, by=caller.principal)
    return await service.continue_run(state.id)


async def lift(service: Service, caller: Caller, id: str) -> dict[str, Any]:
    state, _ = await _find(service, caller, id, ANSWER, own_will_do=False)
    await service.runtime.lift(id, by=caller.principal)
    return service.shown(state.id)


def _require_authority(
    service: Service, caller: Caller, state: RunState, request: RequestState, verb: str, edits: Any
) -> None:
    opened = request.opened
    if opened.kind != "clarification":
        caller.require(ANSWER)
    if request.status == "open":
        if opened.roles and not set(opened.roles) & set(caller.principal.roles):
            raise ApiError(403, f"{caller.principal.name} lacks the role {' or '.join(opened.roles)}.")
        if verb != "reject" and _risk(TurnContext(state), request) == "critical":
            caller.require_recent_sign_in(service.settings.recent_sign_in)
        if opened.topic == "budget":
            require_no_looser(edits or {}, request.arguments or {})


async def _require_unchanged(service: Service, state: RunState, request: RequestState) -> None:
    """The gate would void such an approval anyway. This way the approver is told, and nothing is recorded."""
    supervisor = service.supervisor
    if request.opened.topic == "call" and (changed := await supervisor.changed_since(state, request)):
        supervisor.adopt(state)
        await supervisor.wake(state.id, recheck=True)
        problem = f"Request {request.id} is void: {', '.join(changed)} changed."
        raise ApiError(409, problem, "The run will redo what is stale, and ask again.")

"""Requests over HTTP: who may answer what, one at a time or many together."""

from typing import Any

from planrail.core.state import RequestState, RunState
from planrail.core.turn import TurnContext
from planrail.errors import PlanrailError
from planrail.server.auth.permissions import ANSWER, Caller
from planrail.server.errors import ApiError, as_api_error, not_found
from planrail.server.reading import warm
from planrail.server.request_details import risk_of
from planrail.server.service import Service, require_no_looser


async def find_request(
    service: Service, caller: Caller, id: str, permission: str, *, own_will_do: bool
) -> tuple[RunState, RequestState]:
    try:
        run = service.find(caller, id.rpartition("-")[0], permission, own_will_do=own_will_do)
    except ApiError as refusal:
        raise not_found("request", id) if refusal.status == 404 else refusal from None
    await warm(service, run.id)
    await service.supervisor.apply_setup(service.state(run.id))
    state = service.state(run.id)
    if id not in state.requests.all:
        raise not_found("request", id)
    return state, state.requests.all[id]


async def answer(service: Service, caller: Caller, ids: list[str], verb: str, **fields: Any) -> str:
    """`verb` is the runtime's method. A requester may answer a run's question, but may approve nothing by that."""
    await service.continue_run(run := await _record(service, caller, ids, verb, fields))
    return run


async def _record(service: Service, caller: Caller, ids: list[str], verb: str, fields: dict[str, Any]) -> str:
    """All the answers or none. Returns their run."""
    state, _ = await find_request(service, caller, ids[0], ANSWER, own_will_do=verb == "answer")
    probed: list[object] = [None]
    for id in ids:
        if (request := state.requests.all.get(id)) is None:
            raise not_found("request of this run", id)
        _require_authority(service, caller, state, request, verb, fields.get("edits"))
        if verb == "approve" and request.status == "open" and request.opened.versions not in probed:
            probed.append(request.opened.versions)
            await _require_unchanged(service, state, request)
    await getattr(service.runtime, verb)(ids if ids[1:] else ids[0], **fields, by=caller.principal)
    return state.id


async def answer_each(
    service: Service, caller: Caller, ids: list[str], verb: str, **fields: Any
) -> list[dict[str, Any]]:
    """One that is refused holds up no other. Each answer resumes its run, so a run's are first tried together."""
    caller.require(ANSWER)
    refusals: dict[str, dict[str, object]] = {}

    async def attempt(some: list[str]) -> None:
        try:
            await _record(service, caller, some, verb, fields)
        except PlanrailError as error:
            if len(some) == 1:
                refusals[some[0]] = as_api_error(error).to_dict()
            else:  # halving finds a few refused ones among many in a few tries
                await attempt(some[: len(some) // 2])
                await attempt(some[len(some) // 2 :])

    by_run: dict[str, list[str]] = {}
    for id in dict.fromkeys(ids):
        by_run.setdefault(id.rpartition("-")[0], []).append(id)
    for run, own in by_run.items():
        await attempt(own)
        if any(id not in refusals for id in own):
            await service.continue_run(run)
    return [{"id": id, "error": None} | refusals.get(id, {}) for id in dict.fromkeys(ids)]


async def lift(service: Service, caller: Caller, id: str) -> str:
    state, _ = await find_request(service, caller, id, ANSWER, own_will_do=False)
    await service.runtime.lift(id, by=caller.principal)
    return state.id


def _require_authority(
    service: Service, caller: Caller, state: RunState, request: RequestState, verb: str, edits: Any
) -> None:
    opened = request.opened
    if opened.kind != "clarification":
        caller.require(ANSWER)
    if request.status == "open":
        if opened.roles and not set(opened.roles) & set(caller.principal.roles):
            raise ApiError(403, f"{caller.principal.name} lacks the role {' or '.join(opened.roles)}.")
        if verb != "reject" and risk_of(TurnContext(state), request) == "critical":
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
        raise ApiError(409, problem, "Nothing was recorded. The run goes back over what is stale.")

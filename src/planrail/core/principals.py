"""What a person may do now. A change to the policy's `people` reaches what they started or said before it."""

from collections.abc import Sequence

from planrail.core.events import Json
from planrail.core.state import RequestState, RunState
from planrail.tools.context import Principal


def requester(state: RunState) -> Principal:
    started, first = state.started, state.first_setup
    if state.conversation:  # each process says what its principal may do now
        return Principal(**state.setup.get("principal", started.principal))
    given = Principal(**started.principal)
    if state.setup.get("policy") == first.get("policy"):
        return given
    if started.by_name:  # a role that is added can be what a rule denies
        roles, permissions = (_listed(state.setup, given.name, kind) for kind in ("roles", "permissions"))
    else:
        roles = _kept(state, first, given.name, "roles", given.roles, started.by_name)
        permissions = _kept(state, first, given.name, "permissions", given.permissions, started.by_name)
    return Principal(given.name, roles, permissions, given.tenant)


def orderer_of_rollback(state: RunState) -> Principal:
    order, first = state.undo.rollback, state.first_setup
    assert order
    roles = _kept(state, first, order.by, "roles", order.roles or (), order.by_name)
    permissions = _kept(state, first, order.by, "permissions", order.permissions or (), order.by_name)
    return Principal(order.by, roles, permissions, state.tenant)


def roles_now(state: RunState, request: RequestState, approval: Json) -> set[str]:
    return set(_kept(state, request.setup, approval["by"], "roles", approval["roles"], approval.get("by_name")))


def lost_role(state: RunState, request: RequestState) -> str | None:
    """Says so if one of its approvers no longer has a role that the request asks for."""
    for approval in request.approvals:
        relied_on = set(request.opened.roles or ()).intersection(approval["roles"])
        if lost := relied_on - roles_now(state, request, approval):
            return f"{approval['by']} no longer has the role {min(lost)}"
    return None


def _kept(state: RunState, then: Json, name: str, kind: str, held: Sequence[str], by_name: bool | None) -> list[str]:
    """A Principal that carries its own rights keeps them. `by_name` is None where a journal does not say."""
    if by_name is False or state.setup.get("policy") == then.get("policy"):
        return list(held)
    now, from_policy = _listed(state.setup, name, kind), held if by_name else _listed(then, name, kind)
    return [each for each in held if each in now or each not in from_policy]


def _listed(setup: Json, name: str, kind: str) -> list[str]:
    return list(setup.get("policy", {}).get("people", {}).get(name, {}).get(kind, ()))

"""An approval covers one call: its tool, version and arguments, what a failure does to it, and all that it rests on."""

from planrail import values
from planrail.core import principals
from planrail.core.events import Json, Prepared, RequestClosed
from planrail.core.execution.origin import Origin
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.working_folder import paths_have_moved
from planrail.core.state import RequestState
from planrail.core.turn import TurnContext
from planrail.policy.verdicts import Verdict
from planrail.text import brief
from planrail.tools.resources import display
from planrail.tools.summaries import summary_from


def approval_for(
    turn: TurnContext, call: ResolvedCall, origin: Origin, prepared: Prepared | None, verdict: Verdict
) -> str | None:
    """The id of the request that lets this call start. With none, a request for exactly this call is left open."""
    request, versions = call.task.request, (prepared and prepared.versions) or {}
    if request and request.opened.topic != "call":
        request = None
    carried = None
    if request and request.status in ("open", "granted", "used", "edited"):
        if why := _why_void(turn, request, call, versions, verdict):
            if request.status != "used":
                turn.emit(RequestClosed(request.id, f"void: {why}"))
        elif request.status == "edited":
            carried = request.approvals
        else:
            return None if request.status == "open" else request.id
    if not verdict.approvers:
        return None
    if request is None and (covering := origin.covering_approval(turn, call, verdict)):
        return covering
    _request_approval(turn, call, origin, prepared, verdict, carried)
    return None


def _request_approval(
    turn: TurnContext,
    call: ResolvedCall,
    origin: Origin,
    prepared: Prepared | None,
    verdict: Verdict,
    carried: list[Json] | None,
) -> None:
    spec, versions = call.spec, (prepared and prepared.versions) or {}
    message = f"{spec.name} needs approval: {verdict.reason}."
    if note := origin.note(turn, call):
        message += f" The planner notes: {brief(note, 600)}"
    turn.open_request(
        "call",
        message,
        task=call.task.key,
        tool=spec.name,
        version=spec.version,
        arguments=call.arguments,
        risk=spec.risk,
        versions=versions or None,
        approvers=verdict.approvers,
        roles=list(verdict.roles) or None,
        ttl=turn.config.policy.approval_ttl,
        sources=origin.sources(turn, call),
        carried=carried,
        summary=summary_from(spec.describe, call.arguments) if spec.describe else prepared and prepared.summary,
        concerns=list(verdict.concerns) or None,
        changes=_changes_since_last_request(turn, call, versions) or None,
        details={
            "reversible": not spec.has_side_effects or spec.can_undo,
            "undone_on_failure": _is_undone_on_failure(turn, call),
        },
    )


def _is_undone_on_failure(turn: TurnContext, call: ResolvedCall) -> bool:
    return turn.state.plan.undoes_on_failure and call.spec.can_undo


def _why_void(
    turn: TurnContext, request: RequestState, call: ResolvedCall, versions: dict[str, str], verdict: Verdict
) -> str | None:
    if request.status == "used" and _an_attempt_may_have_written(turn, call):
        approved = request.opened.versions or {}
        versions = versions | {name: approved.get(name, "") for name in call.writes if name in versions}
    if differences := _differences(turn, request, request.arguments or {}, call, versions):
        return differences[0]
    if why := why_insufficient(turn, request, verdict):
        return why
    if not verdict.approvers and request.status != "granted":
        return "policy no longer asks for it"
    return None


def _an_attempt_may_have_written(turn: TurnContext, call: ResolvedCall) -> bool:
    """If so, a change to what the call writes is taken for that attempt's."""
    last = call.task.call
    return bool(turn.state.calls.doubtful_by_digest.get(call.digest) or (last and (last.is_in_effect or last.changes)))


def why_insufficient(turn: TurnContext, request: RequestState, verdict: Verdict) -> str | None:
    """Whether a request, and whoever has approved it, still meet what the policy now asks."""
    if request.expired(turn.now):
        return "it has expired"
    if verdict.approvers > request.opened.approvers or not set(verdict.roles) <= set(request.opened.roles or ()):
        return "policy now asks for other approvers"
    if unseen := [concern for concern in verdict.concerns if concern not in (request.opened.concerns or ())]:
        return f"its approver was not told this: {unseen[0]}"
    return principals.lost_role(turn.state, request)


def _differences(
    turn: TurnContext, request: RequestState, before: Json, call: ResolvedCall, versions: dict[str, str]
) -> list[str]:
    opened, folder, now = request.opened, turn.config.folder, call.arguments
    found = []
    if paths_have_moved(turn, request, call):
        found.append(f"its paths now start from {folder}, not from {request.setup['folder']}")
    found += [f"{display(name, folder)} changed" for name in turn.state.resources.changed_since(request, versions)]
    is_undone = _is_undone_on_failure(turn, call)
    if is_undone != (opened.details or {})["undone_on_failure"]:
        found.append(f"it will {'now' if is_undone else 'no longer'} be undone if the run fails")
    if (opened.tool, opened.version) != (call.spec.name, call.spec.version):
        found.append(f"the tool was {opened.tool} version {opened.version}")
    elif turn.state.conversation and is_redefined(turn, request, call.spec.name):  # other frameworks have no versions
        found.append("the tool's definition has changed")
    for name in before | now:
        if name not in before or name not in now or values.digest(before[name]) != values.digest(now[name]):
            found.append(f"{name} was {brief(before.get(name), 72)}")
    return found


def is_redefined(turn: TurnContext, request: RequestState, tool: str) -> bool:
    then, now = (
        [data for data in setup["tools"] if data["name"] == tool] for setup in (request.setup, turn.state.setup)
    )
    return then != now


def _changes_since_last_request(turn: TurnContext, call: ResolvedCall, versions: dict[str, str]) -> list[str]:
    last = turn.state.requests.last_approval.get(call.task.key)
    if last is None:
        earlier = turn.state.requests.rejected[-20:] if turn.state.conversation else []
        equal = [it for it in earlier if (it.opened.tool, it.requested_arguments) == (call.spec.name, call.requested)]
        return [f"an equal call was asked for before, and {it.why_rejected}" for it in equal[-1:]]
    before = last.opened.arguments if last.status == "edited" else last.arguments
    found = _differences(turn, last, before or {}, call, versions)
    return found or [f"the call is the same; request {last.id} is {last.status_text}"]

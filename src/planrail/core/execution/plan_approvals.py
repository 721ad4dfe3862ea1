"""A plan approval covers the calls whose arguments it showed."""

from planrail import values
from planrail.checks.report import CallPreview
from planrail.core import principals
from planrail.core.call_equality import call_digest, with_numbers_as_given
from planrail.core.events import Json, RequestClosed
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.working_folder import paths_have_moved
from planrail.core.turn import TurnContext
from planrail.policy.labels import label_concerns
from planrail.policy.verdicts import Verdict
from planrail.text import brief, count


def request_plan_approval(turn: TurnContext, calls: list[CallPreview], purpose: str | None = None) -> None:
    """Asks for the first plan, and for a revision that adds or changes a risky call."""
    state = turn.state
    for request in list(state.requests.open_about_the_run.values()):
        if request.opened.topic == "plan":
            turn.emit(RequestClosed(request.id, "void: the plan was revised"))
    risky = [call for call in calls if call.risk != "low" or call.approvers]
    shown = [_digest_of_step(turn, call.step, call.tool) for call in risky]
    new = [call.step for call, mark in zip(risky, shown, strict=True) if mark not in state.requests.approved_steps]
    changes = [f'step "{id}" is new or changed' for id in dict.fromkeys(new)]
    undo, last = state.plan.undoes_on_failure, state.requests.plan_approval
    if last and risky and (last.opened.details or {})["undone_on_failure"] != undo:
        changes.append("a failure will now undo what can be undone")
    if last and not changes:
        return
    covers: dict[str, list[str]] = {}
    for call in risky:
        if call.known and (spec := turn.config.spec(call.tool)):
            covers.setdefault(call.step, []).append(call_digest(call.tool, spec.version, call.arguments))
    listing = [
        {"step": call.step, "tool": call.tool, "arguments": call.arguments, "risk": call.risk}
        | {"when": turn.graph.condition_of(call.step, turn.graph.at(call.step).step)}
        | {"asks_again": call.approvers > int(call.known)}
        | ({"source": call.source} if call.source else {})
        | ({"repeats": call.repeats} if call.repeats and state.started.asks_ahead else {})
        for call in risky
    ]
    turn.open_request(
        "plan",
        f"The plan needs approval: version {state.plan.version}, {risky_calls(listing)}."
        + (f" Its goal, in the planner's words: {brief(purpose, 300)}" if purpose else ""),
        ttl=turn.config.policy.approval_ttl,
        details={"calls": listing, "covers": covers, "shown": shown, "undone_on_failure": undo},
        changes=changes if last else None,
    )


def risky_calls(listing: list[Json]) -> str:
    """One entry stands for all the calls of a loop whose length is not known."""
    loops = sum("repeats" in entry for entry in listing)
    if not loops:
        return count(len(listing), "risky call")
    repeated = f"{count(loops, 'risky call')} that may be made many times"
    return repeated if loops == len(listing) else f"{repeated} and {count(len(listing) - loops, 'other')}"


def renew_plan_approval(turn: TurnContext) -> None:
    for request in list(turn.state.requests.open_about_the_run.values()):
        if request.opened.topic == "plan" and request.expired(turn.now):
            old, ttl = request.opened, turn.config.policy.approval_ttl
            turn.emit(RequestClosed(old.id, "void: it has expired"))
            turn.open_request(old.topic, old.message, ttl=ttl, details=old.details, changes=old.changes)


def was_shown(turn: TurnContext, call: ResolvedCall) -> bool:
    """A plan's request leaves out steps that have begun, and is withdrawn when the run starts to clean up."""
    return _digest_of_step(turn, call.task.path, call.spec.name) in turn.state.requests.approved_steps


def _digest_of_step(turn: TurnContext, path: str, tool: str) -> str:
    """With the `compute` steps behind its arguments, since the approver was shown their values."""
    node = turn.graph.nodes[path.partition("/")[0]]
    definitions = [turn.state.plan.definitions[it.id] for it in (node, *turn.graph.computes_behind(node))]
    return values.digest([path, tool, *definitions])


def covering(turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> str | None:
    """The id of the plan approval, if it covers this call."""
    state, task, spec = turn.state, call.task, call.spec
    approval, step = state.requests.plan_approval, state.plan.step_of(task)
    if not approval or approval.expired(turn.now) or verdict.approvers > 1 or step.went_stale or verdict.concerns:
        return None
    details = approval.opened.details or {}
    if details["undone_on_failure"] != state.plan.undoes_on_failure or paths_have_moved(turn, approval, call):
        return None
    as_planned = with_numbers_as_given(call.requested, call.arguments)
    is_listed = call_digest(spec.name, spec.version, as_planned) in details["covers"].get(task.path, ())
    has_roles = set(verdict.roles) <= principals.roles_now(state, approval, approval.approvals[0])
    is_used = any(
        other.intent.approval == approval.id and other.task.key == task.key and other.task is not task
        for other in step.calls
    )
    return approval.id if is_listed and has_roles and not is_used and not label_concerns(spec, call.labels) else None

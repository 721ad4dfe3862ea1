"""A conversation's caller may have a whole plan approved at once. The approval then covers the calls that it showed."""

from planrail import values
from planrail.checks.report import CallPreview
from planrail.core import principals
from planrail.core.call_equality import with_numbers_as_given
from planrail.core.chat.progress import chat_of
from planrail.core.events import Json, PlanSubmitted, RequestClosed
from planrail.core.execution.approvals import is_redefined
from planrail.core.execution.plan_approvals import risky_calls
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.working_folder import paths_have_moved
from planrail.core.fold.conversation import rejected_contents
from planrail.core.state import RequestState, RunState
from planrail.core.turn import TurnContext
from planrail.plans.graph import Graph, Node
from planrail.policy.labels import label_concerns
from planrail.policy.verdicts import Verdict
from planrail.text import brief

SUPERSEDED = "void: another plan was submitted"


def mark_of(tool: str, arguments: Json) -> str:
    return values.digest([tool, arguments])


def submission(
    context: TurnContext, graph: Graph, goal: str, digest: str, calls: list[CallPreview], *, is_run_here: bool = False
) -> PlanSubmitted:
    """Unless the plan `is_run_here`, its caller makes the calls, and nothing would hold it to the plan's conditions."""
    assert context.state.conversation
    specs, labels = context.config.specs, context.state.conversation.labels
    # Once the caller has a labelled result, all that it writes is labelled, whatever the references say.
    labelling = [graph.nodes[call.step] for call in calls if specs[call.tool].untrusted or specs[call.tool].sensitive]
    listing, covered = [], []

    def ancestors(node: Node) -> list[Node]:
        return [other for other in graph.order if other is not node and graph.precedes(other, node)]

    for call in (call for call in calls if call.risk != "low" or call.approvers):
        node, spec = graph.nodes[call.step], specs[call.tool]
        earlier = [specs[other.step.tool or ""] for other in labelling if graph.precedes(other, node)]
        later = [(label, "") for other in earlier for label in ("untrusted", "sensitive") if getattr(other, label)]
        is_labelled = bool(label_concerns(spec, [*labels, *later])) and not context.config.policy.watch_only
        is_conditional = not is_run_here and any(it.when for it in (node, *ancestors(node)))
        asks_again = is_labelled or call.approvers > int(call.known and not is_conditional)
        shown = {"step": call.step, "tool": call.tool, "arguments": call.arguments, "risk": call.risk}
        listing.append(
            shown | {"when": graph.condition_of(call.step, node.step), "asks_again": asks_again, "known": call.known}
        )
        listing[-1] |= {"repeats": call.repeats} if call.repeats else {}
        listing[-1] |= {"source": call.source} if call.source else {}
        if call.approvers and not asks_again:
            covered.append((node, mark_of(call.tool, call.arguments)))
    covered.sort(key=lambda pair: pair[0].rank)
    covers = [
        {
            "mark": mark,
            "after": [earlier for other, earlier in covered if other is not node and graph.precedes(other, node)],
            "follows": sorted({other.step.tool or "" for other in ancestors(node)}),
        }
        if not is_run_here
        else {"mark": mark}
        for node, mark in covered
    ]
    return PlanSubmitted(digest, goal, listing, covers)


def standing_rejection(state: RunState, request: RequestState | None) -> str | None:
    """Who rejected the plan, and why."""
    keys = rejected_contents(request) if request and request.status == "rejected" else []
    return state.requests.rejected_calls.get(keys[0]) if keys else None


def is_open_or_unused(turn: TurnContext, request: RequestState | None) -> bool:
    assert turn.state.conversation
    if request is None or request.expired(turn.now) or request.id in turn.state.conversation.under_plans:
        return False
    return request.status == "open" or request is turn.state.requests.plan_approval


def submitted(turn: TurnContext, event: PlanSubmitted) -> None:
    turn.emit(event)
    request_approval(turn, event)


def request_approval(turn: TurnContext, event: PlanSubmitted) -> None:
    """It takes the place of any plan that still waits."""
    for request in list(turn.state.requests.open_about_the_run.values()):
        if request.opened.topic == "plan":
            turn.emit(RequestClosed(request.id, SUPERSEDED))
    message = f"The agent's plan needs approval: {risky_calls(event.calls)}."
    if event.goal:
        message += f" Its goal, in the agent's words: {brief(event.goal, 300)}"
    details = {
        "plan": event.plan,
        "calls": event.calls,
        "covers": event.covers,
        "shown": [],
        "undone_on_failure": False,
    }
    turn.open_request("plan", message, ttl=turn.config.policy.approval_ttl, details=details)


def covering(turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> str | None:
    """The id of the plan's approval, if it showed this call, has not been used for it, and its turn has come."""
    state, approval = turn.state, turn.state.requests.plan_approval
    if not approval or approval.expired(turn.now) or verdict.approvers > 1 or verdict.concerns:
        return None
    if label_concerns(call.spec, call.labels) or paths_have_moved(turn, approval, call):
        return None
    if is_redefined(turn, approval, call.spec.name):
        return None
    if not set(verdict.roles) <= principals.roles_now(state, approval, approval.approvals[0]):
        return None
    mark = mark_of(call.spec.name, with_numbers_as_given(call.requested, call.arguments))
    entries = [entry for entry in (approval.opened.details or {})["covers"] if entry["mark"] == mark]
    used, succeeded = _uses(turn, approval, call)
    if used.count(mark) >= len(entries):
        return None
    entry = entries[used.count(mark)]
    if "after" not in entry:
        return approval.id if _is_a_step_of(turn, approval, call) else None
    has_followed = set(entry["after"]) <= succeeded and _have_succeeded(turn, approval, entry.get("follows", []), call)
    return approval.id if has_followed else None


def _is_a_step_of(turn: TurnContext, approval: RequestState, call: ResolvedCall) -> bool:
    current = chat_of(turn.state).open
    work = current.work if current else None
    return bool(work and work.digest == (approval.opened.details or {})["plan"] and call.task in work.tasks.values())


def _have_succeeded(turn: TurnContext, approval: RequestState, tools: list[str], call: ResolvedCall) -> bool:
    """Whether the latest call of each of these tools, since the plan was submitted, has."""
    since = (other for other in turn.state.calls.all[approval.calls_before :] if other.task is not call.task)
    latest = {other.intent.tool: other for other in since} if tools else {}
    return all(tool in latest and latest[tool].task.state == "succeeded" for tool in tools)


def _uses(turn: TurnContext, approval: RequestState, call: ResolvedCall) -> tuple[list[str], set[str]]:
    """The marks of the other calls that the approval has covered, and of those of them that have succeeded."""
    assert turn.state.conversation
    marks = {}
    for other in turn.state.conversation.under_plans.get(approval.id, ()):
        if other.task is not call.task:
            arguments = with_numbers_as_given(other.requested_arguments, other.intent.arguments)
            marks[other.task] = mark_of(other.intent.tool, arguments)
    return list(marks.values()), {mark for task, mark in marks.items() if task.state == "succeeded"}

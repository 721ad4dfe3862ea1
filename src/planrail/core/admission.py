"""Whether what a person sends applies to the run as it is. It is checked before it is recorded."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.checks.arguments import argument_faults
from planrail.core.commands import call_lock
from planrail.core.events import (
    Amended,
    Answered,
    CancelRequested,
    Observation,
    RejectionLifted,
    RetryRequested,
    RollbackRequested,
)
from planrail.core.execution import probes
from planrail.core.execution.criteria import first_unmet
from planrail.core.execution.labels import labels_of
from planrail.core.execution.policy import evaluate_policy
from planrail.core.fold.conversation import rejected_contents
from planrail.core.state import RequestState, RunState
from planrail.core.topics import TOPICS
from planrail.core.turn import TurnContext
from planrail.documents.shapes import validated
from planrail.errors import InputError, Refused
from planrail.policy.budget import Budget
from planrail.policy.verdicts import as_enforced
from planrail.text import listed
from planrail.tools.schemas import Schema

_VERBS = {"happened": "resolve", "not_happened": "resolve"}  # as each host names them
_SEE_OPEN = "The run's `requests` are those that are open."
_STATUS = {"granted": "already approved", "used": "already approved and used", "edited": "void: its call was edited"}


def admit(state: RunState, message: Observation, is_locked: Callable[[str], bool]) -> Observation:
    """The message as it is to be recorded. Raises Refused if it does not apply to the run as it is."""
    if isinstance(message, Answered):
        _require_not_taken_over(state)
        return _admit_answer(state, message, is_locked)
    if isinstance(message, RejectionLifted):
        _require_standing_rejection(state, message)
    elif state.conversation and isinstance(message, Amended):
        raise Refused(f"Run {state.id} is a conversation, which has no goal or budget to amend.")
    elif state.conversation and isinstance(message, RollbackRequested):
        _require_known_outcomes(state)
    elif isinstance(message, RetryRequested):
        _require_a_failure_at_rest(state)
    elif isinstance(message, RollbackRequested):
        _require_not_taken_over(state)
        if not state.ended:
            raise Refused(f"Run {state.id} has not ended.", "Cancel it first, or let it finish.", code="run_not_ended")
        if state.requests.open:
            raise Refused(f"Run {state.id} has an open request: {listed(state.requests.open)}.", "Answer that first.")
    elif isinstance(message, CancelRequested | Amended) and state.ended:
        why = f" ({state.stopping.reason})" if state.stopping and state.ended.state == "failed" else ""
        hint = "An ended run never changes."
        if isinstance(message, CancelRequested):
            hint = "There is nothing left to stop. To undo what it did, roll it back."
        raise Refused(f"Run {state.id} has already {state.ended.state}{why}.", hint, code="run_ended")
    elif isinstance(message, Amended):
        if state.stopping:
            raise Refused(f"Run {state.id} is stopping: {state.stopping.detail}", "Start a new run.")
        if state.planning.planner is None and (message.goal or message.constraint or message.achieve is not None):
            raise Refused(
                f"Run {state.id} follows a fixed plan, with no planner to revise it.", "Only its budget can change."
            )
        return replace(message, budget=_limits(message.budget) or None)
    return message


def _require_not_taken_over(state: RunState) -> None:
    if run := state.retried_as:
        message = f"Run {run} has taken over what run {state.id} did."
        raise Refused(message, "Turn to that run. Retrying this one again gives it.", code="run_retried")


def _require_a_failure_at_rest(state: RunState) -> None:
    if state.conversation:
        raise Refused(f"Run {state.id} is a conversation.", "Make the call again, or send a message.")
    if not state.ended:
        raise Refused(f"Run {state.id} has not ended.", "Resume it.", code="run_not_ended")
    if state.ended.state != "failed":
        raise Refused(f"Run {state.id} has succeeded.", "Only a failed run can be retried. Start a new one.")
    if state.calls.running or state.undo.queue:
        raise Refused(f"Run {state.id} has a call or a rollback under way.", "Resume it until that has ended.")


def _require_standing_rejection(state: RunState, lifting: RejectionLifted) -> None:
    request = _request(state, lifting.request)
    if not state.conversation:
        raise Refused(f"Run {state.id} is not a conversation, and its rejections are final.", "Start a new run.")
    if request not in state.requests.rejected or state.requests.rejected_calls.keys().isdisjoint(
        rejected_contents(request)
    ):
        raise Refused(f"No rejection of request {request.id} is in force.", code="request_closed", run=state.id)
    if (roles := request.opened.roles) and not set(roles) & set(lifting.roles or ()):
        raise _lacks_role(lifting.by, roles)


def _require_known_outcomes(state: RunState) -> None:
    if state.calls.running:
        raise Refused(f"A call is under way in run {state.id}.", "Try again when it has ended.")
    if asked := [id for id, request in state.requests.open.items() if request.opened.call is not None]:
        raise Refused(f"Run {state.id} has an open request: {listed(asked)}.", "Answer that first.")
    if state.calls.unknown:  # `reconcile` has yet to be asked
        raise Refused(f"The outcome of a call in run {state.id} is not known yet.", "Resume the run, which finds out.")


def _request(state: RunState, id: str) -> RequestState:
    if id not in state.requests.all:
        raise InputError(f"Run {state.id} has no request {id}.", _SEE_OPEN, code="no_request", run=state.id)
    return state.requests.all[id]


def _lacks_role(name: str, roles: list[str]) -> Refused:
    message = f"{name} lacks the role {' or '.join(roles)}."
    return Refused(message, "Roles are listed under policy.people.", code="missing_role")


def _limits(changes: dict[str, Any] | None) -> dict[str, Any]:
    return validated(Budget, changes or {}, "The budget").model_dump(exclude_unset=True)


def _admit_answer(state: RunState, answer: Answered, is_locked: Callable[[str], bool]) -> Answered:
    request = _request(state, answer.request)
    opened = request.opened
    if request.status != "open":
        by = f" ({listed(a['by'] for a in request.approvals)})" if request.status in ("granted", "used") else ""
        message = f"Request {request.id} is {_STATUS.get(request.status, request.explained_status)}{by}."
        raise Refused(message, _SEE_OPEN, code="request_closed", run=state.id)
    if state.cancelled and not state.ended and opened.topic != "unknown":
        raise Refused(f"Run {state.id} has been cancelled.", _SEE_OPEN, code="run_cancelled", run=state.id)
    if opened.topic == "event" and answer.verdict != "reject":
        message = f"Request {request.id} waits for an event, and not for a person."
        raise Refused(message, "Send the event with signal, or reject the request to give up.", code="event_needed")
    if request.expired(answer.at) and answer.verdict != "reject":
        hint = "Resume the run, and it asks again."
        raise Refused(f"Request {request.id} has expired.", hint, code="request_expired", run=state.id)
    takes = TOPICS[opened.topic].answers
    if answer.verdict not in takes or (opened.topic == "stale" and answer.value not in (None, "keep", "redo")):
        choices = " or ".join(dict.fromkeys(_VERBS.get(verdict, verdict) for verdict in takes))
        message = f"Request {request.id} cannot be answered that way: {opened.message}"
        raise Refused(message, f"Use {choices}.", code="wrong_answer_kind", choices=choices, run=state.id)
    if opened.roles and not set(opened.roles) & set(answer.roles or ()):
        raise _lacks_role(answer.by, opened.roles)
    if answer.verdict == "answer" and (wanted := (opened.details or {}).get("schema")):
        schema = Schema.of(wanted)
        answer = replace(answer, value=schema.decode(answer.value, scalars=True))
        if complaint := schema.complaint(answer.value):
            raise Refused(f"The answer does not fit: {complaint}.", "The question is still open.")
    if answer.verdict == "approve":
        _check_approver(state, request, answer)
    if answer.verdict == "not_happened" and _is_own_critical(state, request, answer):
        raise Refused(
            f"{answer.by} started this run, and so cannot have its critical call made again.", "Ask another person."
        )
    call = None if opened.call is None else state.calls.all[opened.call]
    if answer.verdict == "not_happened" and call and is_locked(call_lock(state.id, call.intent.digest)):
        raise Refused(
            f"The call of {opened.tool} may still be running, and so may yet take effect.",
            "Wait for it to report, or stop its process, then look again.",
        )
    if answer.verdict == "happened" and opened.topic in ("unknown", "once"):
        _check_result(TurnContext(state), request, answer.value)
    return replace(answer, edits=_edits(TurnContext(state), request, answer.edits)) if answer.edits else answer


def _is_own_critical(state: RunState, request: RequestState, answer: Answered) -> bool:
    return request.opened.risk == "critical" and answer.by.casefold() == state.started.principal["name"].casefold()


def _check_approver(state: RunState, request: RequestState, answer: Answered) -> None:
    name = answer.by.casefold()
    if _is_own_critical(state, request, answer):
        raise Refused(
            f"{answer.by} started this run, and so cannot approve its critical step.", "Ask two other people."
        )
    if not answer.edits and any(approval["by"].casefold() == name for approval in request.approvals):
        raise Refused(f"{answer.by} has already approved request {request.id}.", "It needs a different approver.")


def needs_result(turn: TurnContext, request: RequestState) -> bool:
    """Whether a person who says that a call happened must also give its result."""
    try:
        _check_result(turn, request, None)
    except Refused:
        return True
    return False


def _check_result(turn: TurnContext, request: RequestState, result: Any) -> None:
    state, opened = turn.state, request.opened
    call = None if opened.call is None else state.calls.all[opened.call]
    spec = turn.config.spec(opened.tool)
    if spec is None or (call and (call.intent.undoes is not None or not state.plan.waits_for(call))):
        return
    node = turn.node_of(task := state.plan.tasks[opened.task or ""])
    readers = [other for other in node.followers if node.id in other.sources]
    judged = first_unmet(
        [*spec.criteria, *node.criteria], turn.variables(task, result=None, arguments=opened.arguments)
    )
    complaint = spec.gives.complaint(result)
    if complaint and (result is not None or ((readers or judged) and not turn.state.ended)):
        problem = (
            f"The result does not fit {spec.name}: {complaint}."
            if result is not None
            else "Later checks or steps need the call's result."
        )
        fields = f" with {listed(spec.gives.fields)}" if spec.gives.fields else ""
        wanted = f"{spec.gives.describe()}{fields}"
        raise Refused(problem, f"Pass result=…: {wanted}.", code="result_needed", wanted=wanted)


def _edits(turn: TurnContext, request: RequestState, edits: dict[str, Any]) -> dict[str, Any] | None:
    """Checked now, so that a mistake leaves the request open. The gate checks them again."""
    opened = request.opened
    if opened.topic == "budget":
        return _limits(edits)
    if opened.topic != "call":
        raise Refused(f"Request {request.id} has no arguments to edit.", "Approve or reject it as it is.")
    spec, task = turn.config.spec(opened.tool), turn.state.plan.tasks[opened.task or ""]
    assert spec
    fields = spec.takes.fields
    edits = {
        name: fields[name].decode(value, scalars=True) if name in fields else value for name, value in edits.items()
    }
    arguments = {**(request.arguments or {}), **edits}
    if request.requested is not None:
        edits = _before_validation(edits, request.arguments, request.requested)
    if faults := argument_faults({**(request.requested_arguments or {}), **edits}, spec):
        raise Refused(faults[0].message, faults[0].hint)
    if unmet := probes.unmet(turn, [fact for fact in spec.needs(arguments) if fact.atom[0] not in turn.config.probed]):
        raise Refused(f"The edited call needs {unmet[0]}, which does not hold.", "The request is still open.")
    verdict = evaluate_policy(turn, spec, arguments, labels_of(turn, task), task)
    if as_enforced(turn.config.policy, verdict).denied and not (
        verdict.faulty and spec.name in turn.config.resolving
    ):  # defaults are yet to be added
        raise Refused(f"The edited call is denied: {verdict.reason}.", "The request is still open.")
    return edits


def _before_validation(edited: Any, shown: Any, requested: Any) -> Any:
    """What an approver left as it was shown goes back to the form that was requested, so no validator applies twice."""
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(requested, dict):
        known = shown.keys() & requested.keys()
        return {k: _before_validation(v, shown[k], requested[k]) if k in known else v for k, v in edited.items()}
    if isinstance(edited, list) and isinstance(shown, list) and isinstance(requested, list):
        paired = [_before_validation(*parts) for parts in zip(edited, shown, requested, strict=False)]
        return [*paired, *edited[len(paired) :]]
    return requested if values.digest(edited) == values.digest(shown) else edited

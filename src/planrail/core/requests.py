"""What people say to a run: whether it applies, and what follows from it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.checks.arguments import argument_faults
from planrail.core.commands import call_lock
from planrail.core.events import (
    Amended,
    Answered,
    BudgetRaised,
    CancelRequested,
    Observation,
    RequestClosed,
    RollbackRequested,
    UndoEnded,
)
from planrail.core.execution import call_results, compensation, probes
from planrail.core.execution.scheduler import argument_labels, fail, first_unmet
from planrail.core.execution.verdicts import verdict_on
from planrail.core.limits import drop_planner, stop
from planrail.core.state import Request, RunState
from planrail.core.turn import Work
from planrail.documents.shapes import validated
from planrail.errors import InputError, Refused
from planrail.policy.budget import Budget
from planrail.text import listed
from planrail.tools.schemas import Schema

_TAKES = {
    "unknown": ("happened", "not_happened"),
    "once": ("happened", "not_happened"),
    "question": ("answer", "reject"),
    "planner": ("approve", "answer", "reject"),
    "stale": ("approve", "answer", "reject"),
    "undo": ("approve", "happened", "reject"),
}
_COMMANDS = {"happened": "resolve --happened", "not_happened": "resolve --not-happened"}
_STATUS = {"granted": "already approved", "used": "already approved and used", "edited": "void: its call was edited"}


def admit(state: RunState, message: Observation, is_locked: Callable[[str], bool]) -> Observation:
    """The message as it is to be recorded. Raises Refused if it does not apply to the run as it stands."""
    if isinstance(message, Answered):
        return _admit_answer(state, message, is_locked)
    if isinstance(message, RollbackRequested):
        if not state.ended:
            raise Refused(f"Run {state.id} has not ended.", "Cancel it first, or let it finish.")
        if state.open_requests:
            raise Refused(f"Run {state.id} has an open request: {listed(state.open_requests)}.", "Answer that first.")
    elif isinstance(message, CancelRequested | Amended) and state.ended:
        raise Refused(f"Run {state.id} has already {state.ended.state}.", "An ended run never changes.")
    elif isinstance(message, Amended):
        if state.stopping:
            raise Refused(f"Run {state.id} is stopping: {state.stopping.detail}", "Start a new run.")
        if state.planner is None and (message.goal or message.constraint or message.achieve is not None):
            raise Refused(
                f"Run {state.id} follows a fixed plan, with no planner to revise it.", "Only its budget can change."
            )
        return replace(message, budget=_limits(message.budget) or None)
    return message


def _limits(changes: dict[str, Any] | None) -> dict[str, Any]:
    return validated(Budget, changes or {}, "The budget").model_dump(exclude_unset=True)


def _admit_answer(state: RunState, answer: Answered, is_locked: Callable[[str], bool]) -> Answered:
    request = state.requests.get(answer.request)
    if request is None:
        raise InputError(
            f"Run {state.id} has no request {answer.request}.", f"See its requests: planrail status {state.id}"
        )
    opened, look = request.opened, f"See what is open: planrail status {state.id}"
    if request.status != "open":
        by = f" ({listed(a['by'] for a in request.approvals)})" if request.status in ("granted", "used") else ""
        raise Refused(f"Request {request.id} is {_STATUS.get(request.status, request.status)}{by}.", look)
    if state.cancelled and not state.ended and opened.topic != "unknown":
        raise Refused(f"Run {state.id} has been cancelled.", look)
    if request.expired(answer.at) and answer.verdict != "reject":
        raise Refused(f"Request {request.id} has expired.", f"Have it asked afresh: planrail resume {state.id}")
    takes = _TAKES.get(opened.topic, ("approve", "reject"))
    if answer.verdict not in takes or (opened.topic == "stale" and answer.value not in (None, "keep", "redo")):
        choices = " or ".join(_COMMANDS.get(verdict, verdict) for verdict in takes)
        raise Refused(f"Request {request.id} cannot be answered that way: {opened.message}", f"Use {choices}.")
    if opened.roles and not set(opened.roles) & set(answer.roles or ()):
        raise Refused(
            f"{answer.by} lacks the role {' or '.join(opened.roles)}.", "Roles are listed under policy.people."
        )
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
    call = None if opened.call is None else state.calls[opened.call]
    if answer.verdict == "not_happened" and call and is_locked(call_lock(state.id, call.intent.digest)):
        raise Refused(
            f"The call of {opened.tool} may still be running, and so may yet take effect.",
            "Wait for it to report, or stop its process, then look again.",
        )
    if answer.verdict == "happened" and opened.topic in ("unknown", "once"):
        _check_result(Work(state), request, answer.value)
    return replace(answer, edits=_edits(Work(state), request, answer.edits)) if answer.edits else answer


def _is_own_critical(state: RunState, request: Request, answer: Answered) -> bool:
    return request.opened.risk == "critical" and answer.by.casefold() == state.started.principal["name"].casefold()


def _check_approver(state: RunState, request: Request, answer: Answered) -> None:
    name = answer.by.casefold()
    if _is_own_critical(state, request, answer):
        raise Refused(
            f"{answer.by} started this run, and so cannot approve its critical step.", "Ask two other people."
        )
    if not answer.edits and any(approval["by"].casefold() == name for approval in request.approvals):
        raise Refused(f"{answer.by} has already approved request {request.id}.", "It needs a different approver.")


def _check_result(work: Work, request: Request, result: Any) -> None:
    state, opened = work.state, request.opened
    call = None if opened.call is None else state.calls[opened.call]
    spec = work.setup.specs.get(opened.tool or "")
    if spec is None or (call and (call.intent.undoes is not None or not state.waits_for(call))):
        return
    node = work.graph.nodes[state.tasks[opened.task or ""].step]
    readers = [other for other in node.followers if node.id in other.sources]
    judged = first_unmet([*spec.criteria, *node.criteria], work.variables(result=None, arguments=opened.arguments))
    complaint = spec.gives.complaint(result)
    if complaint and (result is not None or ((readers or judged) and not work.state.ended)):
        problem = (
            f"The result does not fit {spec.name}: {complaint}."
            if result is not None
            else "Later checks or steps need the call's result."
        )
        fields = f" with {listed(spec.gives.fields)}" if spec.gives.fields else ""
        raise Refused(problem, f"Pass --result with JSON: {spec.gives.describe()}{fields}.")


def _edits(work: Work, request: Request, edits: dict[str, Any]) -> dict[str, Any] | None:
    """Checked now, so that a slip of the pen leaves the request open. The gate checks them again."""
    opened = request.opened
    if opened.topic == "budget":
        return _limits(edits)
    if opened.topic != "call":
        raise Refused(f"Request {request.id} has no arguments to edit.", "Approve or reject it as it is.")
    spec, task = work.setup.specs[opened.tool or ""], work.state.tasks[opened.task or ""]
    fields = spec.takes.fields
    edits = {
        name: fields[name].decode(value, scalars=True) if name in fields else value for name, value in edits.items()
    }
    arguments = {**(request.arguments or {}), **edits}
    if request.requested is not None:
        edits = _before_validation(edits, request.arguments, request.requested)
    if faults := argument_faults({**(request.requested_arguments or {}), **edits}, spec):
        raise Refused(faults[0].message, faults[0].hint)
    if unmet := probes.unmet(work, [fact for fact in spec.needs(arguments) if fact.atom[0] not in work.setup.probed]):
        raise Refused(f"The edited call needs {unmet[0]}, which does not hold.", "The request is still open.")
    verdict = verdict_on(work, spec, arguments, argument_labels(work, work.graph.nodes[task.step]), task)
    if verdict.denied and not (verdict.faulty and spec.name in work.setup.resolving):  # defaults are yet to be added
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


def answered(work: Work, event: Answered) -> None:
    state = work.state
    request = state.open_requests.get(event.request)
    work.emit(event)
    if request is None:  # it became void between the answer and now
        return
    work.forget("inputs")
    opened = request.opened
    task = state.tasks.get(opened.task or "")
    call = None if opened.call is None else state.calls[opened.call]
    if event.verdict == "reject":
        _rejected(work, request, event)
    elif opened.topic == "unknown" and call:
        call_results.settled(work, call, by_person=True)
    elif opened.topic == "undo" and call and event.verdict == "happened":
        compensation.mark_undone(work, call)
    elif opened.topic == "assumption" and task and call:
        call_results.succeed(work, task, call, (opened.details or {})["reused"])
    elif opened.topic == "budget":
        work.emit(BudgetRaised(event.edits or opened.arguments or {}))
        work.forget("setup")


def _rejected(work: Work, request: Request, event: Answered) -> None:
    opened = request.opened
    why = f"{event.by} rejected it" + (f": {event.comment}" if event.comment else "")
    if opened.topic in ("call", "stale", "assumption"):
        fail(work, work.state.tasks[opened.task or ""], "rejected", why)
    elif opened.topic in ("undo", "undo_gate"):
        compensation.give_up(work, work.state.calls[opened.call or 0], "rejected", f"Undoing {opened.tool}: {why}.")
    elif opened.topic == "model":
        stop(work, "planner_error", (opened.details or {})["detail"], "cleanup")
    elif opened.topic == "budget":
        stop(work, "budget_exhausted", (opened.details or {})["detail"], "halt")
    else:
        stop(work, "rejected", f"{opened.message} {why}.", "halt")


def amended(work: Work, event: Amended) -> None:
    work.emit(event)
    for request in list(work.state.open_requests.values()):
        if request.opened.topic == "budget" and (event.budget or {}).keys() & (request.arguments or {}).keys():
            work.emit(RequestClosed(request.id, "void: the limit was amended"))
    if work.state.asked is None:
        drop_planner(work)
    work.forget("setup")
    for request in list(work.state.open_requests.values()) if work.state.amending else ():
        if request.opened.topic == "planner":
            work.emit(RequestClosed(request.id, "withdrawn: the run was amended"))


def cancel_requested(work: Work, event: CancelRequested) -> None:
    work.emit(event)
    if work.state.undo_queue and not work.state.ended:
        work.emit(UndoEnded(work.state.undo_queue[-1], done=False))
    stop(work, "cancelled", f"Cancelled by {event.by}.", "abort")


def rollback_requested(work: Work, event: RollbackRequested) -> None:
    work.emit(event)
    if work.state.ended and not work.state.undo_queue:
        compensation.queue_everything(work, "rollback")

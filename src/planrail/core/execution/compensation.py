"""Undoes calls one at a time, latest first, which is the reverse of their dependency order."""

from dataclasses import replace
from typing import Any

from planrail.core import principals
from planrail.core.commands import LOCK_WAIT, Prepare, StartCall, call_lock, once_lock
from planrail.core.events import CallStarted, Prepared, RequestClosed, UndoCause, UndoEnded, UndoQueued
from planrail.core.execution import once, retry
from planrail.core.execution.approvals import why_insufficient
from planrail.core.execution.contention import affected_by
from planrail.core.execution.policy import evaluate_policy
from planrail.core.limits import stop
from planrail.core.state import Call
from planrail.core.turn import TurnContext
from planrail.policy.rules import Policy
from planrail.policy.verdicts import Verdict, judge, stricter
from planrail.tools.context import Principal
from planrail.tools.spec import ToolSpec
from planrail.values import digest

STRAGGLER_WAIT = 5.0  # seconds for a call that was given up on to stop, before a person is told that it has not


def can_undo(turn: TurnContext, call: Call) -> bool:
    spec = turn.config.spec(call.intent.tool)
    if spec and spec.can_compensate:
        return True
    return bool(spec and spec.can_undo and call.intent.snapshots and all(call.intent.snapshots.values()))


def queue_everything(turn: TurnContext, cause: UndoCause) -> None:
    calls = [call.id for call in turn.state.calls.possibly_in_effect() if can_undo(turn, call)]
    turn.emit(UndoQueued(calls, cause))


def advance(turn: TurnContext, prepared: Prepared | None = None) -> bool:
    """Returns whether an undo started, and so took over the locks of `prepared`."""
    state = turn.state
    while state.undo.queue and not state.calls.all[state.undo.queue[-1]].may_be_in_effect:
        turn.emit(UndoEnded(state.undo.queue[-1]))
    in_doubt = any(call.intent.undoes is not None for call in state.calls.unknown.values())
    if not state.undo.queue or state.calls.running or in_doubt or turn.outstanding.undo_ticket is not None:
        return False
    call = state.calls.all[state.undo.queue[-1]]
    if not _may_undo_now(turn, call):
        return False
    original, may_be_running = call.intent, _may_be_running(turn, call)
    if prepared and prepared.error:
        _ask_after_failure(turn, call, "the call itself may still be running" if may_be_running else prepared.error)
        return False
    if prepared is None and (original.writes or original.once or may_be_running):
        locks, wait = list(original.writes or ()), LOCK_WAIT
        if original.once:
            locks.append(once_lock(original.once))
        if may_be_running:
            locks, wait = [*locks, call_lock(state.id, original.digest)], STRAGGLER_WAIT
        turn.outstanding.undo_ticket = turn.outstanding.new_ticket()
        turn.commands.append(Prepare(turn.outstanding.undo_ticket, locks, lock_wait=wait))
        return False
    approval = call.request.id if call.request and call.request.status == "granted" else None
    intent = CallStarted(
        call=len(state.calls.all),
        task=original.task,
        tool=original.tool,
        arguments=original.arguments,
        digest=digest(["undo", call.id]),
        version=original.version,
        side_effects=True,
        writes=original.writes,
        approval=approval,
        undoes=call.id,
        resolved=original.resolved,
    )
    turn.emit(intent)
    ticket = prepared.ticket if prepared else None
    turn.commands.append(StartCall(state.calls.all[-1], ticket, watch=affected_by(turn, intent), undoes=call))
    return True


def _may_be_running(turn: TurnContext, call: Call) -> bool:
    """An attempt that went on after its undo would bring the effect back."""
    if not (call.may_be_running or call.intent.idempotent):
        return False
    return bool(turn.state.calls.stragglers.get(call.intent.digest))


def on_late_report(turn: TurnContext, call: Call) -> None:
    """What a person was asked about undoing the call, while it still ran, no longer applies."""
    while call.counted_in:
        call = call.counted_in
    if call.request and call.request.status == "open" and call.request.opened.topic == "undo":
        turn.emit(RequestClosed(call.request.id, "void: the call has now reported"))


def _may_undo_now(turn: TurnContext, call: Call) -> bool:
    """An undo that a planner brought about passes the tool's own risk gate. One in doubt goes to a person."""
    state, request, intent = turn.state, call.request, call.intent
    topic = request.opened.topic if request and request.status != "void" else None
    spec = turn.config.spec(intent.tool)
    if spec is None:
        return not (request and topic and request.status == "open")
    verdict, doubt = _verdict(turn, spec, call), doubt_about_undoing(spec, call)
    if request and topic == "undo" and not verdict.denied:
        return request.status != "open"
    if request and topic == "undo_gate" and not verdict.denied:
        if (why := why_insufficient(turn, request, verdict)) is None:
            return request.status != "open"
        turn.emit(RequestClosed(request.id, f"void: {why}"))
    if verdict.denied:
        give_up(turn, call, "denied", f"Undoing {intent.tool} is denied: {verdict.reason}.")
    elif verdict.approvers:
        cause = "rollback" if state.undo.cause == "rollback" else "revised plan"
        message = f"The {cause} undoes this call of {intent.tool}, and {verdict.reason}. {doubt}"
        turn.open_request(
            "undo_gate",
            message.strip(),
            **_about(call),
            version=intent.version,
            risk=spec.risk,
            approvers=verdict.approvers,
            roles=list(verdict.roles) or None,
            ttl=turn.config.policy.approval_ttl,
        )
    elif doubt:
        choices = "Approve to undo it regardless, resolve it as happened if nothing is left to undo, or reject to stop."
        turn.open_request("undo", f"{doubt} {choices}", **_about(call), roles=roles_of(turn, call) or None)
    return not (verdict.denied or verdict.approvers or doubt)


def _about(call: Call) -> dict[str, Any]:
    intent = call.intent
    return {
        "task": intent.task,
        "call": call.id,
        "tool": intent.tool,
        "arguments": intent.arguments,
        "details": {"undo": True},
    }


def _verdict(turn: TurnContext, spec: ToolSpec, call: Call) -> Verdict:
    state = turn.state
    if state.undo.cause == "failure" and call.undo_was_shown:
        return Verdict("its approver was told")
    if state.undo.cause != "rollback" or state.undo.rollback is None:
        verdict = evaluate_policy(turn, spec, call.intent.arguments, [], call.task)
        if call.intent.approval and state.undo.cause == "failure":
            roles = tuple(roles_of(turn, call))
            return stricter(verdict, Verdict("its approver was told that it would stay", approvers=1, roles=roles))
        return verdict
    return rollback_verdict(turn, spec, call, principals.orderer_of_rollback(state))


def rollback_verdict(turn: TurnContext, spec: ToolSpec, call: Call, person: Principal) -> Verdict:
    """The order counts as one approval. Rules are about making the call, so they do not forbid undoing it."""
    roles = tuple(roles_of(turn, call))
    verdict = judge(Policy(max_risk=turn.config.policy.max_risk), spec, person, {})
    if verdict.denied or verdict.approvers > 1:
        return replace(verdict, roles=roles)
    lacks_roles = not set(roles) <= set(person.roles)
    return Verdict(f"it needs the role {' and '.join(roles)}", approvers=int(lacks_roles), roles=roles)


def roles_of(turn: TurnContext, call: Call) -> list[str]:
    """Those that its approval took, or the approval of the call that it undoes."""
    call = call if call.intent.undoes is None else turn.state.calls.all[call.intent.undoes]
    return (call.intent.approval and turn.state.requests.all[call.intent.approval].opened.roles) or []


def doubt_about_undoing(spec: ToolSpec, call: Call) -> str:
    is_unrecorded = call.intent.changed_since_snapshots or (call.was_cut_off and not call.changes)
    if is_unrecorded and not spec.can_compensate:
        return f"{spec.name} was cut off, so what it wrote cannot be told from later changes. Undoing discards both."
    if not call.is_in_effect:
        return f"{spec.name} may or may not have taken effect, and left no result to undo it with."
    return ""


def undo_ended(turn: TurnContext, undo: Call, outcome: str) -> None:
    call = turn.state.calls.all[undo.intent.undoes or 0]
    if outcome in ("returned", "unstorable"):
        mark_undone(turn, call)
        if undo.run in turn.state.earlier_runs:
            retry.redo_what_is_undone(turn)
    elif outcome != "unstarted" and call.id in turn.state.undo.queue[-1:]:
        _ask_after_failure(turn, call, undo.error)


def mark_undone(turn: TurnContext, call: Call) -> None:
    turn.emit(UndoEnded(call.id))
    once.mark(turn, call.intent.once, undone=True)


def _ask_after_failure(turn: TurnContext, call: Call, error: str | None) -> None:
    intent = call.intent
    message = (
        f"Undoing {intent.tool} failed: {(error or '').rstrip('.')}. Approve to try again, "
        "resolve it as happened if you undid it by hand, or reject to stop undoing."
    )
    turn.open_request("undo", message, **_about(call), roles=roles_of(turn, call) or None)


def give_up(turn: TurnContext, call: Call, reason: str, detail: str) -> None:
    """Leaves this call and the earlier ones as they are. A revision that counted on the undo cannot go on."""
    turn.emit(UndoEnded(call.id, done=False, why=detail))
    stop(turn, reason, detail, "halt")

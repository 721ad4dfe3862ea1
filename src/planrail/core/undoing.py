"""Undoes calls one at a time, latest first, which is the reverse of their dependency order."""

from dataclasses import replace
from typing import Any

from planrail.core.approvals import verdict_on
from planrail.core.commands import MarkOnce, Prepare, StartCall
from planrail.core.events import CallStarted, Prepared, RequestClosed, UndoEnded, UndoQueued
from planrail.core.staleness import affected_by
from planrail.core.state import Call
from planrail.core.stopping import stop
from planrail.core.work import Work
from planrail.policy.rules import Policy, Verdict, judge
from planrail.tools.context import Principal
from planrail.tools.spec import ToolSpec
from planrail.values import digest


def can_undo(work: Work, call: Call) -> bool:
    spec = work.setup.specs.get(call.intent.tool)
    if spec and spec.can_compensate:
        return call.status == "returned" or call.result is not None or call.intent.digest in work.state.doubtful
    return bool(spec and spec.can_undo and call.intent.snapshots and all(call.intent.snapshots.values()))


def queue_everything(work: Work, cause: str) -> None:
    state = work.state
    calls = [call.id for call in (*state.standing_effects(), *state.doubtful.values()) if can_undo(work, call)]
    work.emit(UndoQueued(calls, "rollback" if cause == "rollback" else "failure"))


def advance(work: Work, prepared: Prepared | None = None) -> bool:
    """Returns whether an undo started, and so took over the locks of `prepared`."""
    state = work.state
    while state.undo_queue and state.calls[state.undo_queue[-1]].undone:
        work.emit(UndoEnded(state.undo_queue[-1]))
    in_doubt = any(call.intent.undoes is not None for call in state.unknown.values())
    if not state.undo_queue or state.running or in_doubt or work.undo_ticket is not None:
        return False
    call = state.calls[state.undo_queue[-1]]
    if not _is_cleared(work, call):
        return False
    if prepared and prepared.error:
        _ask_after_failure(work, call, prepared.error)
        return False
    original = call.intent
    if prepared is None and original.writes:
        work.undo_ticket = work.new_ticket()
        work.commands.append(Prepare(work.undo_ticket, original.writes))
        return False
    approval = call.request.id if call.request and call.request.status == "granted" else None
    intent = CallStarted(
        len(state.calls), original.task, original.tool, original.arguments, digest(["undo", call.id]), original.version,
        side_effects=True, writes=original.writes, approval=approval, undoes=call.id,
    )  # fmt: skip
    work.emit(intent)
    work.commands.append(
        StartCall(state.calls[-1], prepared.ticket if prepared else None, affected_by(work, intent), call)
    )
    return True


def _is_cleared(work: Work, call: Call) -> bool:
    """An undo that a planner brought about passes the tool's own risk gate. One in doubt goes to a person."""
    state, request, intent = work.state, call.request, call.intent
    if (
        request
        and request.opened.topic == "undo_gate"
        and request.expired(work.now)
        and request.status in ("open", "granted")
    ):
        work.emit(RequestClosed(request.id, "void: it has expired"))
    elif request and request.opened.topic in ("undo", "undo_gate"):
        return request.status != "open"
    spec = work.setup.specs.get(intent.tool)
    if spec is None:
        return True
    verdict, doubt = _verdict(work, spec, call), _doubt(spec, call)
    if verdict.denied:
        give_up(work, call, "denied", f"Undoing {intent.tool} is denied: {verdict.reason}.")
    elif verdict.approvers:
        cause = "rollback" if state.undo_cause == "rollback" else "revised plan"
        message = f"The {cause} undoes this call of {intent.tool}, and {verdict.reason}. {doubt}"
        work.ask(
            "approval", "undo_gate", message.strip(),
            **_about(call), version=intent.version, risk=spec.risk, approvers=verdict.approvers,
            roles=list(verdict.roles) or None, ttl=work.setup.policy.approval_ttl,
        )  # fmt: skip
    elif doubt:
        choices = "Approve to undo it regardless, resolve it as happened if nothing is left to undo, or reject to stop."
        work.ask("review", "undo", f"{doubt} {choices}", **_about(call), roles=roles_of(work, call) or None)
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


def _verdict(work: Work, spec: ToolSpec, call: Call) -> Verdict:
    state = work.state
    if state.undo_cause == "failure" and call.undo_was_shown:
        return Verdict("its approver was told")
    if state.undo_cause != "rollback" or state.rollback is None:
        return verdict_on(work, spec, call.intent.arguments, [], call.task)
    # The order counts as one approval. Rules are about making the call, so they do not forbid undoing it.
    order, roles = state.rollback, roles_of(work, call)
    person = Principal(order.by, tuple(order.roles or ()), tuple(order.permissions or ()), work.state.tenant)
    verdict = judge(Policy(max_risk=work.setup.policy.max_risk), spec, person, {})
    if verdict.denied or verdict.approvers > 1:
        return replace(verdict, roles=tuple(roles))
    lacks_roles = not set(roles) <= set(person.roles)
    return Verdict(f"it needs the role {' and '.join(roles)}", approvers=int(lacks_roles), roles=tuple(roles))


def roles_of(work: Work, call: Call) -> list[str]:
    """Those that its approval took, or the approval of the call that it undoes."""
    call = call if call.intent.undoes is None else work.state.calls[call.intent.undoes]
    return (call.intent.approval and work.state.requests[call.intent.approval].opened.roles) or []


def _doubt(spec: ToolSpec, call: Call) -> str:
    if not spec.can_compensate and call.was_cut_off and not call.changes:
        return f"{spec.name} was cut off, so what it wrote cannot be told from later changes. Undoing discards both."
    if not call.stands:
        return f"{spec.name} may or may not have taken effect, and left no result to undo it with."
    return ""


def undo_ended(work: Work, undo: Call, outcome: str) -> None:
    call = work.state.calls[undo.intent.undoes or 0]
    if outcome in ("returned", "unstorable"):
        mark_undone(work, call)
    elif outcome != "unstarted" and call.id in work.state.undo_queue[-1:]:
        _ask_after_failure(work, call, undo.error)


def mark_undone(work: Work, call: Call) -> None:
    work.emit(UndoEnded(call.id))
    if call.intent.once:
        work.commands.append(MarkOnce(call.intent.once, None))


def _ask_after_failure(work: Work, call: Call, error: str | None) -> None:
    intent = call.intent
    message = (
        f"Undoing {intent.tool} failed: {(error or '').rstrip('.')}. Approve to try again, "
        "resolve it as happened if you undid it by hand, or reject to stop undoing."
    )
    work.ask("review", "undo", message, **_about(call), roles=roles_of(work, call) or None)


def give_up(work: Work, call: Call, reason: str, detail: str) -> None:
    """Leaves this call and the earlier ones as they are. A revision that counted on the undo cannot go on."""
    work.emit(UndoEnded(call.id, done=False, why=detail))
    stop(work, reason, detail, "halt")

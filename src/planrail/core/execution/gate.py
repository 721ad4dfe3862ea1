"""The last check before a call, on real values. Every call of a tool starts here; `compensation` starts the undos.

The gate takes a resolved call and knows no plan: what it needs of one, it asks the call's `Origin`. A call that needs
locks or a look at the world passes twice. The first pass ends in a Prepare, and the second starts again from the top
with the answer.
"""

from planrail.core.commands import LOCK_WAIT, Prepare, Question, Release, StartCall, once_lock, total_key, totals_ticket
from planrail.core.events import CallStarted, Json, Prepared
from planrail.core.execution import approvals, contention, once, probes, totals
from planrail.core.execution.gate_outcomes import (
    Blocked,
    CheckAgain,
    Denied,
    GateOutcome,
    MayStart,
    Pending,
    Refused,
    Started,
)
from planrail.core.execution.origin import Origin
from planrail.core.execution.policy import evaluate_policy
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.limits import remaining_model_budget
from planrail.core.queues import NOTHING_WATCHED, ResourceClaim, Watchlist
from planrail.core.turn import TurnContext
from planrail.policy.verdicts import Verdict, as_enforced
from planrail.tools.resources import scheme_of


def check(
    turn: TurnContext, call: ResolvedCall, origin: Origin, prepared: Prepared | None = None, *, may_start: bool = True
) -> GateOutcome:
    """Starts the call if it may start. Only then does it take over the locks of `prepared`."""
    spec = call.spec
    verdict = _verdict(turn, call, origin, prepared)
    if verdict.denied:
        return Denied(verdict.reason)
    if refusal := origin.refusal(turn, call):
        return refusal

    may_ask = verdict.approvers or verdict.unchecked or call.shares or (prepared and prepared.checks)
    watched = origin.rests_on(turn, call) if spec.has_side_effects or may_ask else NOTHING_WATCHED
    if call.reads or call.writes or watched.names or call.needs or call.once or may_ask:
        if busy := contention.busy_resource(turn, call, watched):
            return Blocked(busy)
        if call.needs and contention.threats_to_preconditions(turn, call):
            return Blocked()
        if prepared is None and _ask_shell_to_prepare(turn, call, watched, verdict):
            return Pending()
    if prepared and (obstacle := _obstacle_in(turn, call, origin, prepared, watched, verdict)):
        return obstacle
    if call.needs and (unmet := probes.unmet(turn, call.needs)):
        refused = Refused("precondition", f"{spec.name} needs {unmet[0]}, which does not hold")
        if _enforced(turn, call, refused):
            return refused

    approval = None
    if verdict.approvers or call.task.request:
        approval = approvals.approval_for(turn, call, origin, prepared, verdict)
        if verdict.approvers and approval is None:
            return Pending()
    return _start(turn, call, prepared, approval) if may_start else MayStart()


def _verdict(turn: TurnContext, call: ResolvedCall, origin: Origin, prepared: Prepared | None) -> Verdict:
    policy = turn.config.policy
    checks, sums = (prepared.checks, prepared.totals) if prepared else (None, None)
    verdict = evaluate_policy(turn, call.spec, call.arguments, call.labels, call.task, checks)
    if not verdict.denied:
        verdict = origin.tightened(turn, call, verdict, prepared)
    if policy.limits:
        verdict = totals.within_limits(turn, call, verdict, sums)
    if policy.watch_only and (verdict := as_enforced(policy, verdict)).waived:
        call.waived.append(verdict.waived)
    return verdict


def _enforced(turn: TurnContext, call: ResolvedCall, outcome: GateOutcome | None) -> GateOutcome | None:
    """In a conversation that is only watched, nothing is refused. A plan's steps still need what they need."""
    if isinstance(outcome, Refused) and turn.state.conversation and turn.config.policy.watch_only:
        call.waived.append(f"refused: {outcome.error}")
        return None
    return outcome


def _ask_shell_to_prepare(turn: TurnContext, call: ResolvedCall, watched: Watchlist, verdict: Verdict) -> bool:
    """Returns whether there was anything to lock or to look at."""
    spec, config = call.spec, turn.config
    locks = [*call.writes, *(call.reads if spec.on_conflict == "lock" else ())]
    if call.once:
        locks.append(once_lock(call.once))
    own_reads = [name for name in call.reads if scheme_of(name) in config.versioned]
    versions = list(dict.fromkeys([*own_reads, *watched.names]))
    facts = [fact.atom for fact in call.needs if fact.atom[0] in config.probed]
    question = _question(turn, call, verdict) if verdict.unchecked or spec.can_describe else None
    if not (locks or versions or facts or question or call.shares):
        return False
    ticket = turn.outstanding.new_ticket()
    turn.outstanding.tickets[ticket] = ResourceClaim(
        call.reads, call.writes, call.optimistic, call.task, watched=watched
    )
    turn.commands.append(
        Prepare(
            ticket,
            locks=locks,
            optimistic=call.optimistic,
            versions=versions,
            facts=facts,
            once=call.once,
            once_fallback=call.once_as_written,
            snapshots=[name for name in call.writes if scheme_of(name) == "file"] if spec.keeps_files else [],
            lock_wait=max(spec.timeout, LOCK_WAIT),
            question=question,
            totals=[(share.series, share.within) for share in call.shares],
        )
    )
    return True


def _question(turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> Question:
    checks = {number: turn.config.policy.rules[number - 1]._check_name for number in verdict.unchecked}
    return Question(call.task.key, call.spec.name, call.arguments, checks, call.spec.can_describe)


def _obstacle_in(
    turn: TurnContext, call: ResolvedCall, origin: Origin, prepared: Prepared, watched: Watchlist, verdict: Verdict
) -> GateOutcome | None:
    """What the shell found that keeps the call from starting."""
    if prepared.error:
        if not call.spec.has_side_effects or turn.state.stopping or turn.state.conversation:
            return _enforced(turn, call, Refused("error", prepared.error.rstrip(".")))
        probes.ask_to_try_again(turn, prepared.error)  # to fail might undo good work, over a transient fault
        return Pending()
    if verdict.unchecked or any(total_key(it.series, it.within) not in (prepared.totals or ()) for it in call.shares):
        return CheckAgain()  # a rule that did not apply when the shell was asked does now
    if watched.names:
        found = prepared.versions or {}
        if not all(map(found.__contains__, watched.names)):
            return CheckAgain()  # another step has since supplied a precondition, and what it read must be probed too
        if stale := _enforced(turn, call, origin.if_stale(turn, call, {name: found[name] for name in watched.names})):
            return stale
    if probes.observe(turn, prepared.facts or []):
        return Pending()
    if prepared.once and turn.state.conversation and turn.config.policy.watch_only:
        call.waived.append(f"refused: {call.once} is taken")
        call.once = None  # its record is another call's
    elif prepared.once:
        return once.obstacle(turn, call, prepared.once, verdict.roles)
    return None


def _start(turn: TurnContext, call: ResolvedCall, prepared: Prepared | None, approval: str | None) -> Started:
    task, spec, state = call.task, call.spec, turn.state
    intent = CallStarted(
        call=len(state.calls.all),
        task=task.key,
        tool=spec.name,
        arguments=call.arguments,
        digest=call.digest,
        version=spec.version,
        attempt=task.attempts + 1,
        side_effects=spec.has_side_effects,
        idempotent=spec.idempotent,
        cost=spec.cost,
        reads=call.reads or None,
        writes=call.writes or None,
        once=call.once,
        approval=approval,
        labels=call.labels or None,
        resolved=spec.name in turn.config.resolving,
        counts={share.series: str(share.amount) for share in call.shares} if call.shares else None,
        waived="; ".join(call.waived) or None,
    )
    if prepared:
        _record_findings(turn, call, prepared, intent)
    turn.emit(intent)
    started = state.calls.all[-1]
    if spec.effects:
        contention.note_pending_effects(turn, started)
    if call.once:
        once.mark(turn, call.once, takes_over=True)
    if call.shares and prepared:
        turn.commands.append(Release(totals_ticket(prepared.ticket)))
    turn.commands.append(
        StartCall(
            started,
            ticket=prepared.ticket if prepared else None,
            watch=_to_compare_afterwards(turn, call, intent, prepared),
            meter=remaining_model_budget(turn),
            good_until=state.requests.all[approval].expires_at if approval else None,
        )
    )
    return Started(started)


def _record_findings(turn: TurnContext, call: ResolvedCall, prepared: Prepared, intent: CallStarted) -> None:
    if prepared.versions:
        basis = dict(prepared.versions)
        intent.versions = {name: basis.pop(name) for name in call.reads if name in basis} or None
        intent.basis = basis or None
    intent.once_before = once.inherited(turn, call, prepared.once)
    intent.snapshots = prepared.snapshots
    # An attempt that was cut off may have written already, so what it found is what an undo must put back.
    attempts = (other.intent for other in turn.state.calls.doubtful_by_digest.get(call.digest, {}).values())
    if earlier := next((other.snapshots for other in attempts if (other.writes or []) == call.writes), None):
        intent.snapshots = earlier
        intent.changed_since_snapshots = _versions_in(earlier) != _versions_in(prepared.snapshots or {})


def _versions_in(snapshots: Json) -> Json:
    return {name: snapshot and snapshot["version"] for name, snapshot in snapshots.items()}


def _to_compare_afterwards(
    turn: TurnContext, call: ResolvedCall, intent: CallStarted, prepared: Prepared | None
) -> list[str]:
    """The resources that a write may change, or that an optimistic read must find unchanged."""
    if call.writes:
        return contention.affected_by(turn, intent)
    if prepared and prepared.versions and call.optimistic and not call.spec.has_side_effects:
        return list(prepared.versions)
    return []

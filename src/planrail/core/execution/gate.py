"""The last check before a call, on real values. Every call passes through `dispatch`, and nothing else starts one.

A task that needs the tool's validators, locks or a look at the world passes more than once: a pass ends in a Resolve
or a Prepare, and the next starts again from the top with its answer.
"""

from dataclasses import replace

from planrail.checks.dependencies import conflict
from planrail.core.commands import LOCK_WAIT, MarkOnce, Prepare, StartCall, once_lock
from planrail.core.events import CallStarted, Json, Prepared, Resolved
from planrail.core.execution import approvals, arguments, call_results, once, probes, reuse, staleness, subplans
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.scheduler import fail, note_pending_effects
from planrail.core.execution.verdicts import evaluate_policy
from planrail.core.limits import limit_on_call, on_limit_reached, remaining_model_budget, stop
from planrail.core.state import ENDED, Call, Task
from planrail.core.turn import ResourceClaim, TurnContext
from planrail.policy.rules import Verdict
from planrail.tools.resources import display, first_overlap, scheme_of


def dispatch(
    turn: TurnContext,
    task: Task,
    prepared: Prepared | None = None,
    compared: Prepared | None = None,
    resolved: Resolved | None = None,
) -> bool:
    """Returns whether a call started, and so took over the locks of `prepared`."""
    if task.stale_answer == "keep" and (kept := task.lasting_calls()):
        call_results.verify(turn, task, kept[-1], reused=True)
        return False
    call = arguments.resolve(turn, task, resolved)
    if call is None or reuse.try_reuse(turn, call, compared):
        return False
    verdict = _verdict(turn, call)
    if verdict.denied:
        fail(turn, task, "denied", f"{call.spec.name} is denied: {verdict.reason}")
        if call.node.step.optional:
            stop(turn, "denied", f'Step "{task.key}": {task.error}.', "cleanup")
        return False
    if limit := limit_on_call(turn, call.spec.name, call.spec.cost):
        on_limit_reached(turn, limit, f'Step "{task.key}" would call {call.spec.name}.')
        return False
    if turn.state.planning.delegations and (spent := subplans.exhausted_budget(turn.state, task.step, ["max_steps"])):
        fail(turn, task, "budget", spent[1])
        return False
    watched = staleness.to_watch(turn, call.node, call.needs) if call.spec.has_side_effects or verdict.approvers else []
    if call.reads or call.writes or watched or call.needs or call.once:
        if _is_refused_as_conflict(turn, call):
            return False
        if _must_wait(turn, call, watched) or (call.needs and _may_lose_a_precondition(turn, call)):
            turn.queues.parked.append(task)
            return False
        if prepared is None and _prepare(turn, call, watched):
            return False
    if prepared and not prepared.error and not (prepared.versions or {}).keys() >= set(watched):
        turn.make_ready(task)  # another step has since supplied a precondition, and what it read must be probed too
        return False
    if prepared and not _world_is_as_expected(turn, call, prepared, watched):
        return False
    if prepared and prepared.once and not _key_is_free(turn, call, prepared.once, verdict):
        return False
    if call.needs and (unmet := probes.unmet(turn, call.needs)):
        fail(turn, task, "precondition", f"{call.spec.name} needs {unmet[0]}, which does not hold")
        return False
    return _start_if_approved(turn, call, verdict, prepared)


def _verdict(turn: TurnContext, call: ResolvedCall) -> Verdict:
    task, spec = call.task, call.spec
    verdict = evaluate_policy(turn, spec, call.arguments, call.labels, task)
    if verdict.denied:
        return verdict
    if turn.state.resources.stale_results and spec.has_side_effects and (basis := approvals.outdated_basis(turn, task)):
        why = f'it was planned from a result of step "{basis}" that has since changed'
        if verdict.approvers:
            return replace(verdict, reason=f"{verdict.reason}, and {why}")
        return Verdict(why, approvers=1)
    if not verdict.approvers and approvals.was_in_no_approved_plan(turn, task, spec):
        return Verdict("no approved plan showed it", approvers=1)
    return verdict


def _may_lose_a_precondition(turn: TurnContext, call: ResolvedCall) -> bool:
    """A call's effects are recorded when its task ends, and until then their opposites still seem to hold."""
    for fact in call.needs:
        if others := turn.indexes.pending_effects.get(fact.negated()):
            others[:] = [other for other in others if _may_yet_make_its_facts(turn, other)]
            if any(other.task is not call.task for other in others):
                return True
    return False


def _may_yet_make_its_facts(turn: TurnContext, call: Call) -> bool:
    state = turn.state
    return (
        (call.is_open or call.id in state.calls.doubtful)
        and state.plan.tasks.get(call.task.key) is call.task
        and call.task.state not in ENDED
    )


def _is_refused_as_conflict(turn: TurnContext, call: ResolvedCall) -> bool:
    for name in () if call.task.attempts else (*call.writes, *call.reads):
        if rivals := turn.indexes.touches.rivals(turn.graph, call.node, call.spec, name, name in call.writes):
            other = turn.graph.order[rivals.bit_length() - 1]
            found = conflict(call.node, other, display(name, turn.config.folder), name in call.writes)
            fail(turn, call.task, "conflict", f"write conflict. {found.message} {found.hint}")
            return True
    return False


def _must_wait(turn: TurnContext, call: ResolvedCall, watched: list[str]) -> bool:
    """One at a time on a resource. A probe counts as a read, or the run's own write would look like an outside one."""
    if not (call.reads or call.writes or watched):
        return False
    claims = list(turn.outstanding.tickets.values())
    for other in turn.state.calls.running.values():
        optimistic = other.task.is_optimistic(turn.config.specs.get(other.intent.tool))
        claims.append(ResourceClaim(other.intent.reads or [], other.intent.writes or [], optimistic))
    if first_overlap(watched, [name for claim in claims for name in claim.writes]):
        return True
    for claim in claims:
        if not (call.optimistic and claim.optimistic) and first_overlap(call.writes, claim.writes):
            return True
        if not call.optimistic and first_overlap(call.reads, claim.writes):
            return True
        if not claim.optimistic and first_overlap(call.writes, claim.reads):
            return True
    return False


def _prepare(turn: TurnContext, call: ResolvedCall, watched: list[str]) -> bool:
    spec, config = call.spec, turn.config
    locks = [*call.writes, *(call.reads if spec.on_conflict == "lock" else ())]
    if call.once:
        locks.append(once_lock(call.once))
    versions = [name for name in dict.fromkeys([*call.reads, *watched]) if scheme_of(name) in config.versioned]
    facts = [fact.atom for fact in call.needs if fact.atom[0] in config.probed]
    if not (locks or versions or facts):
        return False
    snapshots = [name for name in call.writes if scheme_of(name) == "file"] if spec.keeps_files else []
    ticket = turn.outstanding.new_ticket()
    turn.outstanding.tickets[ticket] = ResourceClaim([*call.reads, *watched], call.writes, call.optimistic, call.task)
    wait = max(spec.timeout, LOCK_WAIT)
    turn.commands.append(
        Prepare(ticket, locks, call.optimistic, versions, facts, call.once, snapshots, wait, call.once_as_written)
    )
    return True


def _world_is_as_expected(turn: TurnContext, call: ResolvedCall, prepared: Prepared, watched: list[str]) -> bool:
    if prepared.error:
        if call.spec.has_side_effects and not turn.state.stopping:  # failing might undo good work, over a passing fault
            probes.ask_to_try_again(turn, prepared.error)
        else:
            fail(turn, call.task, "error", prepared.error.rstrip("."))
        return False
    if staleness.redo_stale_work(
        turn, call.node, call.needs, {name: (prepared.versions or {})[name] for name in watched}
    ):
        return False
    probes.observe(turn, prepared.facts or [])
    return not turn.queues_dirty


def _key_is_free(turn: TurnContext, call: ResolvedCall, record: Json, verdict: Verdict) -> bool:
    """If not, the task has ended or waits for a person."""
    task, where = call.task, f'step "{record["step"]}" of run {record["run"]}'
    if record["tenant"] != turn.state.tenant:  # neither its run nor its result may be shown
        fail(turn, task, "once", f"{call.once} is taken by a run of another tenant")
        return False
    if once.may_repeat(turn, record, call):
        return True
    if not record["done"] and (said := once.answer_on(record, call)):
        if not said["happened"]:
            return True
        record = record | {"done": True, "result": said["result"]}
        turn.commands.append(MarkOnce(call.once or "", record, takes_over=True))
    if record["done"] and once.is_same_call(record, call):
        call_results.adopt(turn, call, record)
    elif record["done"]:
        fail(turn, task, "once", f"{call.once} has already been done, with other arguments, by {where}")
    elif record.get("ended") and record["run"] != turn.state.id:
        once.ask_about(turn, record, call, verdict.roles)
    else:
        fail(
            turn,
            task,
            "once",
            f"{call.once} is taken by {where}, whose outcome is unknown; resume that run, and answer it",
        )
    return False


def _snapshots(turn: TurnContext, call: ResolvedCall, prepared: Prepared) -> tuple[Json | None, bool]:
    """An attempt that was cut off may have written already, so what it found is what an undo must put back.

    The flag says that the files have changed since, by that attempt or by someone else.
    """
    attempts = (other.intent for other in turn.state.calls.doubtful_by_digest.get(call.digest, {}).values())
    earlier = next((intent.snapshots for intent in attempts if (intent.writes or []) == call.writes), None)
    if not earlier:
        return prepared.snapshots, False
    return earlier, _versions_in(earlier) != _versions_in(prepared.snapshots or {})


def _versions_in(snapshots: Json) -> Json:
    return {name: snapshot and snapshot["version"] for name, snapshot in snapshots.items()}


def _start_if_approved(turn: TurnContext, call: ResolvedCall, verdict: Verdict, prepared: Prepared | None) -> bool:
    task, spec = call.task, call.spec
    versions = (prepared and prepared.versions) or {}
    approval = None
    if verdict.approvers or task.request:
        approval = approvals.approval_for(turn, task, spec, call.arguments, versions, verdict, call.labels)
        if verdict.approvers and approval is None:
            return False
    if (call.reads or call.writes) and not task.attempts:
        turn.indexes.touches.add(call.node, spec, call.reads, call.writes)
    own = versions and {name: versions[name] for name in call.reads if name in versions}
    basis = versions and {name: version for name, version in versions.items() if name not in own}
    snapshots, have_changed = _snapshots(turn, call, prepared) if prepared else (None, False)
    intent = CallStarted(
        len(turn.state.calls.all), task.key, spec.name, call.arguments, call.digest, spec.version, task.attempts + 1,
        side_effects=spec.has_side_effects, idempotent=spec.idempotent, cost=spec.cost,
        reads=call.reads or None, writes=call.writes or None,
        versions=own or None,
        basis=basis or None,
        snapshots=snapshots, changed_since_snapshots=have_changed,
        once=call.once, approval=approval, labels=call.labels or None,
        resolved=spec.name in turn.config.resolving,
        once_before=once.inherited(turn, call, prepared.once) if prepared else None,
    )  # fmt: skip
    turn.emit(intent)
    started = turn.state.calls.all[-1]
    if spec.effects:
        note_pending_effects(turn, started)
    once.mark(turn, call.once, takes_over=True)
    is_optimistic_read = versions and call.optimistic and not spec.has_side_effects
    watch = staleness.affected_by(turn, intent) if call.writes else list(versions) if is_optimistic_read else []
    ticket, expiry = (
        prepared.ticket if prepared else None,
        turn.state.requests.all[approval].expires_at if approval else None,
    )
    turn.commands.append(StartCall(started, ticket, watch, None, remaining_model_budget(turn), expiry))
    return True

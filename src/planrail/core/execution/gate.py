"""The last check before a call, on real values. Every call passes through `dispatch`, and nothing else starts one.

A task that needs the tool's validators, locks or a look at the world passes more than once: a pass ends in a Resolve
or a Prepare, and the next starts again from the top with its answer.
"""

from dataclasses import replace

from planrail.checks.dependencies import conflict
from planrail.core.commands import LOCK_WAIT, MarkOnce, Prepare, StartCall, once_lock
from planrail.core.events import CallStarted, Json, Prepared, Resolved
from planrail.core.execution import approvals, arguments, call_results, once, probes, reuse, staleness, subplans
from planrail.core.execution.resolved_call import Candidate
from planrail.core.execution.scheduler import fail, note_pending_effects
from planrail.core.execution.verdicts import verdict_on
from planrail.core.limits import exhaust, limit_on_call, model_room, stop
from planrail.core.state import ENDED, Call, Task
from planrail.core.turn import Claim, Work
from planrail.policy.rules import Verdict
from planrail.tools.resources import display, first_overlap, scheme_of


def dispatch(
    work: Work,
    task: Task,
    prepared: Prepared | None = None,
    compared: Prepared | None = None,
    resolved: Resolved | None = None,
) -> bool:
    """Returns whether a call started, and so took over the locks of `prepared`."""
    if task.stale_answer == "keep" and (kept := task.lasting_calls()):
        call_results.verify(work, task, kept[-1], reused=True)
        return False
    call = arguments.resolve(work, task, resolved)
    if call is None or reuse.takes_care_of(work, call, compared):
        return False
    verdict = _verdict(work, call)
    if verdict.denied:
        fail(work, task, "denied", f"{call.spec.name} is denied: {verdict.reason}")
        if call.node.step.optional:
            stop(work, "denied", f'Step "{task.key}": {task.error}.', "cleanup")
        return False
    if limit := limit_on_call(work, call.spec.name, call.spec.cost):
        exhaust(work, limit, f'Step "{task.key}" would call {call.spec.name}.')
        return False
    if work.state.delegations and (spent := subplans.used_up(work.state, task.step, ["max_steps"])):
        fail(work, task, "budget", spent[1])
        return False
    watched = staleness.to_watch(work, call.node, call.needs) if call.spec.has_side_effects or verdict.approvers else []
    if call.reads or call.writes or watched or call.needs or call.once:
        if _is_refused_as_conflict(work, call):
            return False
        if _must_wait(work, call, watched) or (call.needs and _may_lose_a_precondition(work, call)):
            work.parked.append(task)
            return False
        if prepared is None and _prepare(work, call, watched):
            return False
    if prepared and not prepared.error and not (prepared.versions or {}).keys() >= set(watched):
        work.make_ready(task)  # another step has since supplied a precondition, and what it read must be probed too
        return False
    if prepared and not _world_is_as_expected(work, call, prepared, watched):
        return False
    if prepared and prepared.once and not _key_is_free(work, call, prepared.once, verdict):
        return False
    if call.needs and (unmet := probes.unmet(work, call.needs)):
        fail(work, task, "precondition", f"{call.spec.name} needs {unmet[0]}, which does not hold")
        return False
    return _start_if_approved(work, call, verdict, prepared)


def _verdict(work: Work, call: Candidate) -> Verdict:
    task, spec = call.task, call.spec
    verdict = verdict_on(work, spec, call.arguments, call.labels, task)
    if verdict.denied:
        return verdict
    if work.state.stale_results and spec.has_side_effects and (basis := approvals.outdated_basis(work, task)):
        why = f'it was planned from a result of step "{basis}" that has since changed'
        if verdict.approvers:
            return replace(verdict, reason=f"{verdict.reason}, and {why}")
        return Verdict(why, approvers=1)
    if not verdict.approvers and approvals.was_in_no_approved_plan(work, task, spec):
        return Verdict("no approved plan showed it", approvers=1)
    return verdict


def _may_lose_a_precondition(work: Work, call: Candidate) -> bool:
    """A call's effects are recorded when its task ends, and until then their opposites still seem to hold."""
    for fact in call.needs:
        if others := work.pending_effects.get(fact.negated()):
            others[:] = [other for other in others if _may_yet_make_its_facts(work, other)]
            if any(other.task is not call.task for other in others):
                return True
    return False


def _may_yet_make_its_facts(work: Work, call: Call) -> bool:
    state = work.state
    return (
        (call.is_open or call.id in state.doubtful)
        and state.tasks.get(call.task.key) is call.task
        and call.task.state not in ENDED
    )


def _is_refused_as_conflict(work: Work, call: Candidate) -> bool:
    for name in () if call.task.attempts else (*call.writes, *call.reads):
        if rivals := work.touches.rivals(work.graph, call.node, call.spec, name, name in call.writes):
            other = work.graph.order[rivals.bit_length() - 1]
            found = conflict(call.node, other, display(name, work.setup.folder), name in call.writes)
            fail(work, call.task, "conflict", f"write conflict. {found.message} {found.hint}")
            return True
    return False


def _must_wait(work: Work, call: Candidate, watched: list[str]) -> bool:
    """One at a time on a resource. A probe counts as a read, or the run's own write would look like an outside one."""
    if not (call.reads or call.writes or watched):
        return False
    claims = list(work.tickets.values())
    for other in work.state.running.values():
        optimistic = other.task.is_optimistic(work.setup.specs.get(other.intent.tool))
        claims.append(Claim(other.intent.reads or [], other.intent.writes or [], optimistic))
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


def _prepare(work: Work, call: Candidate, watched: list[str]) -> bool:
    spec, setup = call.spec, work.setup
    locks = [*call.writes, *(call.reads if spec.on_conflict == "lock" else ())]
    if call.once:
        locks.append(once_lock(call.once))
    versions = [name for name in dict.fromkeys([*call.reads, *watched]) if scheme_of(name) in setup.versioned]
    facts = [fact.atom for fact in call.needs if fact.atom[0] in setup.probed]
    if not (locks or versions or facts):
        return False
    snapshots = [name for name in call.writes if scheme_of(name) == "file"] if spec.keeps_files else []
    ticket = work.new_ticket()
    work.tickets[ticket] = Claim([*call.reads, *watched], call.writes, call.optimistic, call.task)
    wait = max(spec.timeout, LOCK_WAIT)
    work.commands.append(
        Prepare(ticket, locks, call.optimistic, versions, facts, call.once, snapshots, wait, call.once_as_written)
    )
    return True


def _world_is_as_expected(work: Work, call: Candidate, prepared: Prepared, watched: list[str]) -> bool:
    if prepared.error:
        if call.spec.has_side_effects and not work.state.stopping:  # failing might undo good work, over a passing fault
            probes.ask_to_try_again(work, prepared.error)
        else:
            fail(work, call.task, "error", prepared.error.rstrip("."))
        return False
    if staleness.redo_stale_work(
        work, call.node, call.needs, {name: (prepared.versions or {})[name] for name in watched}
    ):
        return False
    probes.observe(work, prepared.facts or [])
    return not work.outdated


def _key_is_free(work: Work, call: Candidate, record: Json, verdict: Verdict) -> bool:
    """If not, the task has ended or waits for a person."""
    task, where = call.task, f'step "{record["step"]}" of run {record["run"]}'
    if record["tenant"] != work.state.tenant:  # neither its run nor its result may be shown
        fail(work, task, "once", f"{call.once} is taken by a run of another tenant")
        return False
    if once.may_repeat(work, record, call):
        return True
    if not record["done"] and (said := once.answer_on(record, call)):
        if not said["happened"]:
            return True
        record = record | {"done": True, "result": said["result"]}
        work.commands.append(MarkOnce(call.once or "", record, takes_over=True))
    if record["done"] and once.is_same_call(record, call):
        call_results.adopt(work, call, record)
    elif record["done"]:
        fail(work, task, "once", f"{call.once} has already been done, with other arguments, by {where}")
    elif record.get("ended") and record["run"] != work.state.id:
        once.ask_about(work, record, call, verdict.roles)
    else:
        fail(
            work,
            task,
            "once",
            f"{call.once} is taken by {where}, whose outcome is unknown; resume that run, and answer it",
        )
    return False


def _snapshots(work: Work, call: Candidate, prepared: Prepared) -> tuple[Json | None, bool]:
    """An attempt that was cut off may have written already, so what it found is what an undo must put back.

    The flag says that the files have changed since, by that attempt or by someone else.
    """
    attempts = (other.intent for other in work.state.doubtful_by_digest.get(call.digest, {}).values())
    earlier = next((intent.snapshots for intent in attempts if (intent.writes or []) == call.writes), None)
    if not earlier:
        return prepared.snapshots, False
    return earlier, _versions_in(earlier) != _versions_in(prepared.snapshots or {})


def _versions_in(snapshots: Json) -> Json:
    return {name: snapshot and snapshot["version"] for name, snapshot in snapshots.items()}


def _start_if_approved(work: Work, call: Candidate, verdict: Verdict, prepared: Prepared | None) -> bool:
    task, spec = call.task, call.spec
    versions = (prepared and prepared.versions) or {}
    approval = None
    if verdict.approvers or task.request:
        approval = approvals.clearance(work, task, spec, call.arguments, versions, verdict, call.labels)
        if verdict.approvers and approval is None:
            return False
    if (call.reads or call.writes) and not task.attempts:
        work.touches.add(call.node, spec, call.reads, call.writes)
    own = versions and {name: versions[name] for name in call.reads if name in versions}
    basis = versions and {name: version for name, version in versions.items() if name not in own}
    snapshots, have_changed = _snapshots(work, call, prepared) if prepared else (None, False)
    intent = CallStarted(
        len(work.state.calls), task.key, spec.name, call.arguments, call.digest, spec.version, task.attempts + 1,
        side_effects=spec.has_side_effects, idempotent=spec.idempotent, cost=spec.cost,
        reads=call.reads or None, writes=call.writes or None,
        versions=own or None,
        basis=basis or None,
        snapshots=snapshots, changed_since_snapshots=have_changed,
        once=call.once, approval=approval, labels=call.labels or None,
        resolved=spec.name in work.setup.resolving,
        once_before=once.inherited(work, call, prepared.once) if prepared else None,
    )  # fmt: skip
    work.emit(intent)
    started = work.state.calls[-1]
    if spec.effects:
        note_pending_effects(work, started)
    once.mark(work, call.once, takes_over=True)
    is_optimistic_read = versions and call.optimistic and not spec.has_side_effects
    watch = staleness.affected_by(work, intent) if call.writes else list(versions) if is_optimistic_read else []
    ticket, expiry = (
        prepared.ticket if prepared else None,
        work.state.requests[approval].expires_at if approval else None,
    )
    work.commands.append(StartCall(started, ticket, watch, None, model_room(work), expiry))
    return True

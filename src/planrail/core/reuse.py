"""What belongs to a call's content, whatever its step: a rejection, an open question, or a result."""

from planrail.core import outcomes, probing
from planrail.core.candidate import Candidate
from planrail.core.commands import Prepare
from planrail.core.events import Prepared
from planrail.core.scheduling import fail
from planrail.core.state import Call, Task
from planrail.core.work import Claim, Work
from planrail.text import listed
from planrail.tools.resources import display, first_overlap


def takes_care_of(work: Work, call: Candidate, compared: Prepared | None) -> bool:
    """Returns whether the call is not to be made now."""
    state, task = work.state, call.task
    if why := state.rejected.get(call.digest):
        fail(work, task, "rejected", why)
        return True
    if _equal_call_is_open(work, call):
        work.parked.append(task)
        return True
    if call.digest not in state.returned or task.attempts or task.on_change == "redo":
        return False
    step = state.steps[task.step]
    earlier = _reusable(work, call, step) if task.version > 1 or step.stale_answer else None
    if earlier is None:
        return False
    is_kept = "keep" in (task.on_change, step.stale_answer)
    if not is_kept and _may_be_overridden(work, call, earlier):
        if call.spec.idempotent:
            return False
        _ask_whether_to_repeat(work, task, earlier, "another call of it has taken effect")
    elif is_kept or not (expected := earlier.versions_after()):
        outcomes.verify(work, task, earlier, reused=True)
    elif compared is None:
        ticket = work.new_ticket()
        work.tickets[ticket] = Claim(list(expected), [], False, task, only_compares=True)
        work.commands.append(Prepare(ticket, versions=list(expected)))
    else:
        _reuse_if_unchanged(work, task, earlier, expected, compared.versions or {})
    return True


def _reuse_if_unchanged(work: Work, task: Task, earlier: Call, expected: dict[str, str], now: dict[str, str]) -> None:
    """A version that could not be had counts as changed."""
    intent = earlier.intent
    changed = [display(name, work.setup.folder) for name in expected if now.get(name) != expected[name]]
    if not changed:
        outcomes.verify(work, task, earlier, reused=True)
    elif intent.idempotent or not intent.side_effects:
        outcomes.defer(work, task, "changed")
    else:
        _ask_whether_to_repeat(work, task, earlier, f"{listed(changed)} has changed")


def _may_be_overridden(work: Work, call: Candidate, earlier: Call) -> bool:
    """Off, on, off: where a tool declares nothing, the third call may be meant, or may be a planner's slip."""
    goes_step_by_step = work.state.steps[call.task.step].appended or work.graph.plan.partial
    if not (goes_step_by_step and earlier.passed and earlier.stands) or call.spec.effects or call.writes:
        return False
    return any(later.stands and later.intent.tool == call.spec.name for later in work.state.calls[earlier.id + 1 :])


def _ask_whether_to_repeat(work: Work, task: Task, earlier: Call, what: str) -> None:
    intent = earlier.intent
    message = (
        f'Step "{intent.task}" has already made this call of {intent.tool}, and {what} since. '
        'Approve to keep its result, answer "redo" to call it again, or reject to stop.'
    )
    work.ask("review", "stale", message, task=task.key, call=earlier.id, tool=intent.tool, arguments=intent.arguments)


def _equal_call_is_open(work: Work, call: Candidate) -> bool:
    state = work.state
    if state.unknown and any(other.intent.digest == call.digest for other in state.unknown.values()):
        return True
    # One that an earlier plan left running may yet give the result, or turn out unknown.
    return state.plan_version > 1 and any(
        other.intent.digest == call.digest and (other.plan_version < call.task.version or _are_twins(other, call.task))
        for other in state.running.values()
    )


def _are_twins(other: Call, task: Task) -> bool:
    """Steps that shared one call before they were reset share the next."""
    return task.has_twin and other.task.has_twin and other.task.step != task.step


def _reusable(work: Work, call: Candidate, step: Task) -> Call | None:
    state, spec = work.state, call.spec
    for earlier in reversed(state.returned[call.digest]):
        kept = step.stale_answer == "keep" and earlier in step.calls
        is_from_earlier_plan = earlier.plan_version < call.task.version and earlier.reused_in != state.plan_version
        if (
            not earlier.reusable
            or earlier.undone
            or not (kept or is_from_earlier_plan or _are_twins(earlier, call.task))
        ):
            continue
        if not earlier.passed:
            return None if spec.idempotent else earlier  # it fails again, but does not happen again
        if not spec.has_side_effects:
            looks_again = step.appended or call.node.step.poll or state.last_effect > earlier.id
            return None if looks_again else earlier
        overwritten = call.writes and any(
            later.stands and first_overlap(call.writes, later.intent.writes or ())
            for later in state.calls[earlier.id + 1 :]
        )
        repeatable = step.appended and spec.idempotent
        if kept or not (overwritten or repeatable or probing.unmet(work, spec.makes(call.arguments))):
            return earlier
    return None

"""What belongs to a call's content, whatever its step: a rejection, an open question, or a result."""

from planrail.core.call_equality import content_keys, have_other_generated_values
from planrail.core.commands import Prepare
from planrail.core.events import CallReopened, Prepared
from planrail.core.execution import probes, verification
from planrail.core.execution.rejections import rejection_of
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.scheduler import fail, park
from planrail.core.queues import ResourceClaim
from planrail.core.state import Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.definitions import ASK
from planrail.text import listed
from planrail.tools.resources import display, first_overlap


def try_reuse(turn: TurnContext, call: ResolvedCall, compared: Prepared | None) -> bool:
    """Returns whether the call is not to be made now."""
    state, task = turn.state, call.task
    step = state.plan.step_of(task)
    if not (
        state.plan.version > 1
        or step.went_stale
        or state.calls.unknown
        or state.calls.doubtful
        or state.requests.rejected_calls
    ):
        return False
    if why := rejection_of(turn, call):
        fail(turn, task, "rejected", why)
        return True
    equal = equal_calls(turn, call)
    if _must_wait_for_outcome(turn, call, equal):
        park(turn, task)
        return True
    if task.attempts or task.on_change == "redo":
        return False
    if not (task.version > 1 or step.went_stale or any(_is_asked_again(other, call) for other in equal)):
        return False
    earlier = _reusable(turn, call, step, equal)
    if earlier is None:
        return step.went_stale and _was_made_on_another_branch(turn, call, equal)
    is_kept = "keep" in (task.on_change, step.stale_answer)
    if not is_kept and (doubt := _why_it_may_be_meant(turn, call, earlier)):
        if not (call.is_lasting or adds_to(earlier, call)):
            return False
        _ask_whether_to_repeat(turn, task, earlier, doubt)
    elif is_kept or not (expected := earlier.versions_after()):
        verification.verify(turn, task, earlier, reused=True)
    elif compared is None:
        ticket = turn.outstanding.new_ticket()
        turn.outstanding.tickets[ticket] = ResourceClaim(list(expected), [], False, task, only_compares=True)
        turn.commands.append(Prepare(ticket, versions=list(expected)))
    else:
        _reuse_if_unchanged(turn, call, earlier, expected, compared.versions or {})
    return True


def _was_made_on_another_branch(turn: TurnContext, call: ResolvedCall, equal: list[Call]) -> bool:
    """A compiled `finally` has steps for each way out of its `try`, and stale work may leave by another this time."""
    task, plan = call.task, turn.state.plan
    if turn.graph.source_line(task.path) is None:
        return False
    for other in reversed(equal):
        is_left_over = other.reusable and not (other.serves(task.path) or plan.holders_of(other))
        if is_left_over and other.is_in_effect and adds_to(other, call):
            if task.on_change == "keep":
                verification.verify(turn, task, other, reused=True)
            else:
                _ask_whether_to_repeat(turn, task, other, "the plan now comes to it another way")
            return True
    return False


def equal_calls(turn: TurnContext, call: ResolvedCall) -> list[Call]:
    """Earliest first."""
    keys = content_keys(call.spec.name, turn.state.plan.definition_of(call.task), call.unedited, call.arguments)
    return turn.call_index.equal_to(keys, call.spec.name, call.requested, call.arguments)


def adds_to(earlier: Call, call: ResolvedCall) -> bool:
    """Whether the new call would add to the earlier one's effect. A generated id may be all that prevents that."""
    if not earlier.intent.side_effects:
        return False
    return not earlier.intent.idempotent or have_other_generated_values(earlier, call.requested, call.arguments)


def open_calls_it_depends_on(turn: TurnContext, call: ResolvedCall, equal: list[Call]) -> list[Call]:
    """A call that failed and may have taken effect becomes an unknown outcome as soon as another depends on which."""
    state = turn.state
    same_key = [
        other for key in (call.once, call.once_as_written) if key for other in state.calls.by_once_key.get(key, ())
    ]
    for other in (*equal, *same_key):
        if other.id in state.calls.doubtful and not state.plan.waits_for(other) and other.id not in state.undo.queue:
            is_safe = call.spec.idempotent and not adds_to(other, call)
            if not is_safe or (other in same_key and other.intent.digest != call.digest):
                turn.emit(CallReopened(other.id))
    running = [other for other in equal if other.status == "running" and adds_to(other, call)]
    return [*(other for other in (*equal, *same_key) if other.status == "unknown"), *running]


def _must_wait_for_outcome(turn: TurnContext, call: ResolvedCall, equal: list[Call]) -> bool:
    state, task = turn.state, call.task
    if any(other.status == "unknown" for other in open_calls_it_depends_on(turn, call, equal)):
        return True
    # One that an earlier plan left running may yet give the result, or turn out unknown.
    return state.plan.version > 1 and any(
        other.status == "running"
        and (other.plan_version < task.version or _is_asked_again(other, call) or _shared_a_call(other, task))
        for other in equal
    )


def _is_asked_again(other: Call, call: ResolvedCall) -> bool:
    """Two decisions asked for the same effect, whichever of their steps came to run first."""
    return other.task.written_in != call.task.written_in and adds_to(other, call)


def _shared_a_call(other: Call, task: Task) -> bool:
    """Steps that shared one call before they were reset share the next."""
    return task.shares_call and other.task.shares_call and other.task.path != task.path


def _reusable(turn: TurnContext, call: ResolvedCall, step: Task, equal: list[Call]) -> Call | None:
    state, spec, task = turn.state, call.spec, call.task
    for earlier in reversed(equal):
        if not (earlier.is_in_effect if earlier.intent.side_effects else earlier.status == "returned"):
            continue
        is_own = earlier.serves(task.path)
        if is_own and any(holder.path == task.path for holder in state.plan.holders_of(earlier)):
            continue  # a list that names it twice means it twice
        if task.is_reopened and not (is_own or _is_asked_again(earlier, call)):
            continue  # and so does a plan
        if spec.name == ASK:  # a new answer would make the calls that use it look new
            if is_own and earlier.passed:
                return earlier
            continue
        # A stale step's own call was kept by a person, or turned out to have happened only after any review.
        kept = is_own and (step.stale_answer == "keep" or (step.went_stale and not earlier.intent.idempotent))
        is_from_other_plan = earlier.plan_version < task.version or _is_asked_again(earlier, call)
        is_unclaimed = is_own or task.written_in not in earlier.reused_by  # a plan that has it twice means it twice
        if not earlier.reusable or not (kept or (is_from_other_plan and is_unclaimed) or _shared_a_call(earlier, task)):
            continue
        if adds_to(earlier, call):
            if is_own or not earlier.passed:  # if it failed its criteria it fails again, but does not happen again
                return earlier
        elif earlier.intent.digest != call.digest and not (is_own and earlier.task.edits):
            continue
        elif not earlier.passed:
            return None if spec.idempotent else earlier
        elif not spec.has_side_effects:
            polls = turn.node_of(task).step.poll
            looks_again = step.appended or polls or state.calls.last_effect > earlier.id
            return None if looks_again else earlier
        elif spec.idempotent and (step.appended or _is_overwritten(turn, call, earlier)):
            continue
        if not probes.unmet(turn, spec.makes(earlier.intent.arguments)):
            return earlier
    return None


def _is_overwritten(turn: TurnContext, call: ResolvedCall, earlier: Call) -> bool:
    if not call.writes:
        return False
    later = _since(turn, call, earlier)
    return any(other.may_be_in_effect and first_overlap(call.writes, other.intent.writes or ()) for other in later)


def _since(turn: TurnContext, call: ResolvedCall, earlier: Call) -> list[Call]:
    """The later calls. Where one list takes the place of another, that list's other items are not among them."""
    later = turn.state.calls.all[earlier.id + 1 :]
    if call.is_lasting and call.task.index is not None and earlier.task.index is not None:
        return [other for other in later if other.task.path not in (earlier.task.path, call.task.path)]
    return later


def _why_it_may_be_meant(turn: TurnContext, call: ResolvedCall, earlier: Call) -> str | None:
    """Off, on, off: the third call may be meant, or may be a planner's mistake."""
    if not (earlier.passed and earlier.is_in_effect) or earlier.serves(call.task.path):
        return None
    if earlier.task.edits and earlier.intent.arguments != call.arguments and earlier.requested != call.requested:
        return "an approver edited it"
    if _is_overwritten(turn, call, earlier):
        return "another call has written to the same place since"
    goes_step_by_step = turn.state.plan.steps[call.task.root].appended or turn.graph.plan.partial
    if goes_step_by_step and not (call.spec.effects or call.writes):
        since = {later.intent.tool for later in _since(turn, call, earlier) if later.may_be_in_effect}
        if call.spec.name in since:
            return "another call of it has taken effect since"
        if since and call.spec.idempotent:  # but for its generated values, it would simply be made again
            return "another call has taken effect since"
    return None


def _reuse_if_unchanged(
    turn: TurnContext, call: ResolvedCall, earlier: Call, expected: dict[str, str], now: dict[str, str]
) -> None:
    """A version that could not be read counts as changed."""
    task = call.task
    changed = [name for name in expected if now.get(name) != expected[name]]
    if adds_to(earlier, call) and earlier.serves(task.path):  # the items after it wrote there too
        chains = turn.state.resources.own_writes
        changed = [n for n in changed if not (n in chains and chains[n].leads(expected[n], now.get(n), earlier.id + 1))]
    if not changed:
        verification.verify(turn, task, earlier, reused=True)
    elif adds_to(earlier, call):
        names = listed(display(name, turn.config.folder) for name in changed)
        _ask_whether_to_repeat(turn, task, earlier, f"{names} has changed since")
    else:
        verification.defer(turn, task, "changed")


def _ask_whether_to_repeat(turn: TurnContext, task: Task, earlier: Call, what: str) -> None:
    intent = earlier.intent
    message = (
        f'Step "{intent.task}" has already made this call of {intent.tool}, and {what}. '
        'Approve to keep its result, answer "redo" to call it again, or reject to stop.'
    )
    turn.open_request("stale", message, task=task.key, call=earlier.id, tool=intent.tool, arguments=intent.arguments)

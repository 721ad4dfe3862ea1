"""Takes a call that the caller asks for through to the gate. It comes here again with each answer from the shell."""

from typing import assert_never

from planrail.core.chat.progress import chat_of
from planrail.core.commands import Hold
from planrail.core.conversation import basis, origin
from planrail.core.events import CallHeld, CallRequested, Prepared, Resolved
from planrail.core.execution import arguments, contention, gate, rejections, reuse, verification
from planrail.core.execution import gate_outcomes as g
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.execution.scheduler import fail
from planrail.core.limits import on_limit_reached
from planrail.core.state import NOT_BEGUN, Call, Task
from planrail.core.turn import TurnContext

_RETRY_LEEWAY = 5.0  # seconds


def requested(turn: TurnContext, event: CallRequested, answer: Resolved | Prepared | None) -> None:
    state = turn.state
    assert state.conversation
    turn.emit(event)
    task = state.plan.tasks[event.task or next(reversed(state.plan.steps))]
    if task.state not in NOT_BEGUN or (
        task.state == "waiting_human" and task.request and task.request.opened.topic != "call"
    ):
        return
    if state.stopping or state.undo.queue:
        fail(
            turn,
            task,
            "invalid",
            "the conversation " + ("has been cancelled" if state.stopping else "is being rolled back"),
        )
        return
    turn.outstanding.last_ticket = state.conversation.ticket - 1
    if answer and answer.ticket != state.conversation.ticket:
        answer = None
    call = _resolve(turn, task, answer if isinstance(answer, Resolved) else None)
    if call is None or _is_turned_away(turn, call):
        return
    if (task.basis is None or call.needs) and state.conversation.last_read:  # an edit may need another fact
        basis.fix(turn, call)
    for other in (*state.calls.running.values(), *state.calls.unknown.values(), *_retrying(turn, call)):
        contention.note_pending_effects(turn, other)
    prepared = answer if isinstance(answer, Prepared) else None
    _act_on(turn, call, gate.check(turn, call, origin, prepared, may_start=not event.holds))


def _retrying(turn: TurnContext, call: ResolvedCall) -> list[Call]:
    """The calls that broke off and are about to be tried again, unless their callers seem to have gone."""
    doubtful = turn.state.calls.doubtful.values() if call.needs else ()
    return [it for it in doubtful if it.task.state == "pending" and turn.now < it.task.not_before + _RETRY_LEEWAY]


def _resolve(turn: TurnContext, task: Task, answer: Resolved | None) -> ResolvedCall | None:
    """The arguments are literal."""
    definition, config = turn.state.plan.definitions[task.key], turn.config
    spec = config.specs.get(definition["tool"])
    if spec is None or (task in chat_of(turn.state).own_tasks and spec.name not in turn.state.setup["offered"]):
        fail(turn, task, "invalid", "there is no such tool")
        return None
    given, validates = definition["arguments"], spec.name in config.validating
    if spec.defaults and not validates:
        given = given | {name: value for name, value in spec.defaults.items() if name not in given}
    return arguments.complete(turn, task, spec, given, task.taint, answer, checks_schema=not validates)


def _is_turned_away(turn: TurnContext, call: ResolvedCall) -> bool:
    """By a rejection of its content, or until the outcome of an equal call is known."""
    state = turn.state
    if why := rejections.rejection_of(turn, call):
        if not state.watch_only:
            fail(turn, call.task, "rejected", why)
            return True
        call.waived.append(f"rejected: {why}")
    if state.watch_only or not call.spec.has_side_effects:
        return False
    if not (state.calls.running or state.calls.unknown or state.calls.doubtful):
        return False
    others = reuse.open_calls_it_depends_on(turn, call, reuse.equal_calls(turn, call))
    if others:
        _hold(turn, call, others)
    return bool(others)


def _hold(turn: TurnContext, call: ResolvedCall, others: list[Call]) -> None:
    unknown = next((other for other in others if other.status == "unknown"), None)
    if unknown and turn.state.conversation and call.task not in turn.state.conversation.contents:
        turn.emit(CallHeld(call.task.key))
    retries = [other.task.not_before - turn.now for other in others if not other.is_open]
    turn.commands.append(Hold(unknown, seconds=max(*retries, 0.25) if retries and not unknown else 0))


def _act_on(turn: TurnContext, call: ResolvedCall, outcome: g.GateOutcome) -> None:
    match outcome:
        case g.Started() | g.Pending():
            pass
        case g.MayStart():
            turn.commands.append(Hold(is_cleared=True))
        case g.CheckAgain():
            turn.commands.append(Hold(is_over=True))
        case g.Blocked():
            _hold(turn, call, [] if outcome.resource else contention.threats_to_preconditions(turn, call))
        case g.AlreadyDone(record, note):
            verification.adopt(turn, call, record, note)
        case g.Refused(failure, error):
            fail(turn, call.task, failure, error)
        case g.Denied(reason):
            fail(turn, call.task, "denied", f"{call.spec.name} is denied: {reason}")
        case g.OverBudget(limit):
            on_limit_reached(turn, limit, f"The agent would call {call.spec.name}.")
            asked = [id for id, it in turn.state.requests.open_about_the_run.items() if it.opened.topic == "budget"]
            turn.commands.append(Hold(request=asked[0]) if asked else Hold(is_over=True))
        case _:
            assert_never(outcome)

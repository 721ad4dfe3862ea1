"""How a call stands, as its caller sees it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from planrail import values
from planrail.core.state import Call, RequestState, RunState, Task
from planrail.core.view import Request, request_view
from planrail.text import brief

CallState = Literal["succeeded", "waiting_human", "failed", "denied", "rejected", "stale"]


@dataclass(frozen=True)
class CallOutcome:
    state: CallState
    run: str  # the conversation's, for `status`, `log`, `replay` and `rollback`
    step: str | None = None  # the call's name there. None if it could not be recorded
    result: Any = None
    message: str | None = None  # in words fit for the model. One that has succeeded has it only if there is news
    request: Request | None = None
    arguments: dict[str, Any] | None = None  # as the tool got them, or will
    replayed: bool = False  # it comes from the journal, and the tool was not called this time
    in_doubt: bool = False  # it has no result, and yet may have taken effect
    waived: str | None = None  # what a watch-only policy would have done

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def waiting(state: RunState, task: Task, request: RequestState) -> CallOutcome:
    opened, tool = request.opened, state.plan.definitions[task.key]["tool"]
    if opened.kind == "approval":
        changes = f" It is asked afresh, since {'; '.join(opened.changes)}." if opened.changes else ""
        message = f"Not called yet: {opened.message}{changes} A person must answer request {request.id}."
    else:  # its own message holds the tool's error, which may be labelled data
        whose = "This call" if opened.task == task.key and opened.topic == "unknown" else "An earlier call"
        message = (
            f"{whose} of {opened.tool} may or may not have taken effect. Do not try to do it another way. "
            f"A person must find out, and answer request {request.id}."
        )
    arguments = request.arguments if opened.task == task.key else state.plan.definitions[task.key]["arguments"]
    message += f" After that, call {tool} again with the same arguments."
    return CallOutcome(
        "waiting_human",
        state.id,
        task.key,
        message=message,
        request=request_view(request),
        arguments=values.copy(arguments),
        in_doubt=task.state == "unknown",
    )


def ended(state: RunState, task: Task, *, was_made_now: bool, key: str | None) -> CallOutcome:
    call = task.call
    waived = call.intent.waived if call else None
    arguments = values.copy(call.intent.arguments if call else state.plan.definitions[task.key]["arguments"])
    if task.state != "succeeded":
        kind, message = _failure(state, task)
        replayed = call is not None and not was_made_now
        in_doubt = any(_as_counted(attempt).may_be_in_effect for attempt in task.calls)
        return CallOutcome(
            kind,
            state.id,
            task.key,
            message=message,
            arguments=arguments,
            replayed=replayed,
            in_doubt=in_doubt,
            waived=waived,
        )
    is_repeat = not was_made_now and (key is None or key != task.caller_key or not task.attempts)
    return CallOutcome(
        "succeeded",
        state.id,
        task.key,
        result=values.copy(task.result),
        message=news_of(task, is_repeat=is_repeat),
        arguments=arguments,
        replayed=not was_made_now,
        waived=waived,
    )


def message_of(state: RunState, task: Task, *, is_repeat: bool) -> str | None:
    """Of a task that has ended."""
    if task.state == "succeeded":
        return news_of(task, is_repeat=is_repeat or not task.attempts)
    return _failure(state, task)[1]


def news_of(task: Task, *, is_repeat: bool) -> str | None:
    """What a model could not tell from the call's result."""
    notes = []
    if task.edits:
        notes.append(f"An approver edited this call before it was made. They set: {brief(task.edits, 2000)}.")
    if task.call and task.call.has_no_result and task.call.took_effect:
        notes.append("A person found that this call took effect. Its result is not known.")
    elif task.note:
        notes.append(f"This is not your call's result: {task.note}.")
    elif is_repeat:
        notes.append("An equal call had been made already. This is its result, and it was not made again.")
    return " ".join(notes) or None


def _as_counted(call: Call) -> Call:
    """Equal idempotent attempts have one effect between them, which may be on record under another caller's call."""
    while call.counted_in:
        call = call.counted_in
    return call


def _failure(state: RunState, task: Task) -> tuple[CallState, str]:
    tool, error = state.plan.definitions[task.key]["tool"], (task.error or "").rstrip(".")
    if task.state == "compensated":
        return "failed", f"This call of {tool} was made, and a person has since had it undone."
    is_in_doubt = any(_as_counted(call).may_be_in_effect for call in task.calls)
    not_called = "may have taken effect, and was not tried again" if is_in_doubt else "was not called"
    if task.state == "cancelled":
        return "failed", f"{tool} {not_called}: {error or 'the conversation has been cancelled'}."
    if task.failure == "denied":
        return "denied", f"{error}. It {not_called}. Do not look for another way to do what is denied."
    if task.failure == "rejected":
        return "rejected", f"{tool} {not_called}: {error}. Do not ask for it again unless the user does."
    if task.call is None:
        return "stale" if task.failure == "stale" else "failed", f"{tool} was not called: {error}."
    if task.call.is_in_effect:
        return "failed", f"{tool} took effect, but {error}."
    doubt = " It may have taken effect." if is_in_doubt else ""
    edits = f" An approver had set: {brief(task.edits, 2000)}." if task.edits else ""
    return "stale" if task.failure == "stale" else "failed", f"{tool} failed: {error}.{doubt}{edits}"

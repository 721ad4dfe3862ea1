"""Events that only a conversation has, and what the others mean for one."""

from planrail.core import events as e
from planrail.core.call_equality import content_keys
from planrail.core.fold import chat
from planrail.core.fold.shared import new_conversation_task, on
from planrail.core.state import ENDED, Call, RequestState, RunState, Task
from planrail.core.state.conversation import Conversation, KeyedCall, content_of, was_settled_by_a_person
from planrail.core.state.task import Reading
from planrail.policy.labels import merge_labels


def _of(state: RunState) -> Conversation:
    assert state.conversation
    return state.conversation


@on(e.CallRequested)
def _call_requested(state: RunState, event: e.CallRequested) -> None:
    conversation, plan = _of(state), state.plan
    conversation.asking, conversation.process = event, event.process
    if event.task is None:
        assert event.tool is not None and event.arguments is not None
        task = new_conversation_task(state, event.tool, event.arguments)
        task.caller_key = event.key
        _bind_key(conversation, event, task)
    elif (task := plan.tasks[event.task]).state in ENDED:  # its caller now has the outcome
        _bind_key(conversation, event, task)
        if not event.holds:
            conversation.stop_waiting(task)
    if event.plan_step is not None:
        chat.note_task(state, task, event.plan_step)
    if event.holds and event.key is None and task.state not in ENDED:
        _keep_waiting(state, task)


def _bind_key(conversation: Conversation, event: e.CallRequested, task: Task) -> None:
    if event.key is not None and event.tool is not None and event.arguments is not None:
        conversation.by_key.setdefault(event.key, []).append(KeyedCall(event.tool, event.arguments, task))


def _keep_waiting(state: RunState, task: Task) -> None:
    definition = state.plan.definitions[task.key]
    if task not in _of(state).contents:
        _of(state).keep_waiting(task, content_of(definition["tool"], definition["arguments"]))


@on(e.CallHeld)
def _call_held(state: RunState, event: e.CallHeld) -> None:
    _keep_waiting(state, state.plan.tasks[event.task])


@on(e.BasisFixed)
def _basis_fixed(state: RunState, event: e.BasisFixed) -> None:
    state.plan.tasks[event.task].basis = {name: Reading(*reading) for name, reading in event.readings.items()}


@on(e.UserSaid)
def _user_said(state: RunState, event: e.UserSaid) -> None:
    chat.note_message(state, event.text, [])
    if event.key is not None:
        _of(state).message_keys.add(event.key)


@on(e.RejectionLifted)
def _rejection_lifted(state: RunState, event: e.RejectionLifted) -> None:
    for key in rejected_contents(state.requests.all[event.request]):
        state.requests.rejected_calls.pop(key, None)


def rejected_contents(request: RequestState) -> list[str]:
    """The keys under which a rejection of this request is kept."""
    opened = request.opened
    if opened.topic == "plan":
        calls = [call for call in (opened.details or {})["calls"] if call["known"]]
        return [content_keys(call["tool"], None, None, call["arguments"])[1] for call in calls]
    return list(content_keys(opened.tool or "", request.definition, request.unedited, request.arguments or {}))


@on(e.RollbackContinued)
def _rollback_continued(state: RunState, event: e.RollbackContinued) -> None:
    _of(state).process = event.process


@on(e.PlanSubmitted, e.CallAbandoned)
def _only_recorded(state: RunState, event: e.Event) -> None:
    pass


def note_request(state: RunState, request: RequestState) -> None:
    opened = request.opened
    if opened.topic == "plan":
        _of(state).plans[(opened.details or {})["plan"]] = request
    elif opened.task and (task := state.plan.tasks[opened.task]).state not in ENDED:
        task.times_asked += 1
        _keep_waiting(state, task)
        note_arguments(state, task, request)


def note_arguments(state: RunState, task: Task, request: RequestState) -> None:
    """A caller may also repeat a call as its request shows it."""
    _of(state).keep_waiting(task, content_of(request.opened.tool or "", request.arguments or {}))


def note_unknown(state: RunState, call: Call) -> None:
    _keep_waiting(state, call.task)


def note_start(state: RunState, call: Call) -> None:
    conversation, intent = _of(state), call.intent
    call.process = conversation.process
    if intent.undoes is not None:
        return
    _take_over(conversation, call.task)
    if intent.approval and state.requests.all[intent.approval].opened.topic == "plan":
        conversation.under_plans.setdefault(intent.approval, []).append(call)


def _take_over(conversation: Conversation, task: Task) -> None:
    """A key is tied to another's call only if it makes that call. Two equal calls that both wait are still two."""
    asking = conversation.asking
    if asking and asking.task == task.key:
        task.caller_key = asking.key
        _bind_key(conversation, asking, task)
    conversation.stop_waiting(task)


def note_end(state: RunState, task: Task, event: e.TaskEnded) -> None:
    conversation, call = _of(state), task.call
    if event.reused:
        _take_over(conversation, task)
    elif event.state != "succeeded" or not (task.caller_key is None or was_settled_by_a_person(task)):
        conversation.stop_waiting(task)  # or else only its content finds the result
    if event.labels and any(tuple(label) not in conversation.labels for label in event.labels):
        conversation.labels = merge_labels(conversation.labels, event.labels)
    if task.result is not None:
        conversation.heard.append(task)
    if call and call.intent.versions and event.state == "succeeded":
        after, can_redo = call.versions_after(), call.intent.idempotent or not call.intent.side_effects
        own = {name: Reading(after[name], task.key, can_redo) for name in call.intent.versions}
        task.basis = (task.basis or {}) | own
        conversation.last_read |= own

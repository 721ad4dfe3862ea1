"""Events about requests, and what people answer."""

from planrail.core import events as e
from planrail.core import scopes
from planrail.core.fold import conversation
from planrail.core.fold.effects import settle_unknown
from planrail.core.fold.shared import (
    close_request,
    on,
    set_task_state,
    watch_path,
)
from planrail.core.state import RequestState, RunState
from planrail.core.topics import TOPICS


@on(e.RequestOpened)
def _request_opened(state: RunState, event: e.RequestOpened) -> None:
    carried = list(event.carried or ())
    request = RequestState(event, state.updated, event.arguments, carried, event.ttl, state.setup, len(state.calls.all))
    state.requests.all[event.id] = state.requests.open[event.id] = request
    about = TOPICS[event.topic].about
    if about == "run":
        state.requests.open_about_the_run[event.id] = request
    elif about == "task" and event.task:
        task = state.plan.tasks[event.task]
        task.request = request
        set_task_state(state, task, "waiting_human")
        if event.topic == "call":
            state.requests.last_approval[task.key] = request
            request.requested = task.fixed.requested if task.fixed else None
            request.unedited, request.definition = task.unedited, state.plan.definition_of(task)
            for resource in event.versions or ():
                watch_path(state, resource)
    elif event.call is not None:
        state.calls.all[event.call].request = request
    _note_succession(state, request)
    if state.conversation:
        conversation.note_request(state, request)


def _note_succession(state: RunState, request: RequestState) -> None:
    opened, about = request.opened, TOPICS[request.opened.topic].about
    subject = opened.call if about == "call" else f"task {opened.task}" if about == "task" else opened.topic
    if subject is None or (about == "run" and opened.topic != "plan"):
        return
    earlier, state.requests.latest[subject] = state.requests.latest.get(subject), request
    if earlier and earlier.status in ("void", "edited"):
        is_an_item = about == "task" and "[" in (opened.task or "")  # its place may now be another item's
        if not is_an_item or earlier.status == "edited" or earlier.arguments == opened.arguments:
            earlier.successor = request


@on(e.RequestClosed)
def _request_closed(state: RunState, event: e.RequestClosed) -> None:
    close_request(state, state.requests.all[event.id], event.why)


@on(e.Answered)
def _answered(state: RunState, event: e.Answered) -> None:
    request = state.requests.open.get(event.request)
    if request is None:  # it became void before a driver saw the answer. A rejection is of the call, and still holds
        void = state.requests.all.get(event.request)
        if void and void.opened.topic == "call" and event.verdict == "reject":
            void.answers.append(event)
            _rejected(state, void, event)
        return
    opened = request.opened
    request.answers.append(event)
    state.resources.refreshes, state.resources.refreshes_inside = 0, {}
    if event.verdict == "reject":
        close_request(state, request, f"rejected by {event.by}")
        if opened.topic == "call" or (opened.topic == "plan" and state.conversation):
            _rejected(state, request, event)
    elif opened.kind in ("approval", "plan_approval"):
        _approved(state, request, event)
    else:
        close_request(state, request, f"answered by {event.by}")
        _take_answer(state, opened, event)


@on(e.Signalled)
def _signalled(state: RunState, event: e.Signalled) -> None:
    """The step takes the data when a driver sees this. Until then its request shows that the wait is over."""
    if (request := state.requests.open.get(event.request)) and not request.expired(event.at):
        close_request(state, request, f"answered by an event from {event.by}")
        task, name = state.plan.tasks[request.opened.task or ""], (request.opened.details or {})["event"]
        for place in scopes.places(task):  # items take the same event, and each must remember that it has
            state.requests.events_taken.setdefault((name, place), {})[event.id, task.path] = task.key


def _rejected(state: RunState, request: RequestState, event: e.Answered) -> None:
    tool = request.opened.tool or ""
    why = f"{event.by} rejected it" + (f": {event.comment}" if event.comment else "")
    request.why_rejected = why
    state.requests.rejected.append(request)
    for key in conversation.rejected_contents(request):
        state.requests.rejected_calls[key] = why
    state.requests.rejected_tools.setdefault(tool, state.plan.version)


def _approved(state: RunState, request: RequestState, event: e.Answered) -> None:
    opened, approval = request.opened, {"by": event.by, "roles": event.roles or [], "at": event.at}
    if event.by_name is not None:
        approval["by_name"] = event.by_name
    if event.edits and opened.task:
        task = state.plan.tasks[opened.task]
        if task.unedited is None:
            task.unedited = opened.arguments
        task.edits = {**(task.edits or {}), **event.edits}
        request.arguments, request.approvals = {**(request.arguments or {}), **event.edits}, []
        if state.conversation:
            state.conversation.edits += 1
            conversation.note_arguments(state, task, request)
    request.approvals.append(approval)
    held = {role for approval in request.approvals for role in approval["roles"]}
    if len(request.approvals) >= opened.approvers and held >= set(opened.roles or ()):
        close_request(state, request, "granted")
        if opened.kind == "plan_approval":
            state.requests.plan_approval = request
            state.requests.approved_steps |= set((opened.details or {})["shown"])
    elif event.edits:
        close_request(state, request, "edited")  # a second approver must see the new arguments under a new id


def _take_answer(state: RunState, opened: e.RequestOpened, event: e.Answered) -> None:
    if opened.topic in ("question", "planner"):
        answer = event.value if event.verdict == "answer" else event.comment or "approved"
        state.objective.answers.append({"question": opened.message, "answer": answer, "by": event.by})
        if name := (opened.details or {}).get("input"):
            state.objective.inputs[name] = answer
        state.planning.trigger, state.planning.failed_plans, state.planning.refusals = (
            state.planning.trigger or "answer",
            set(),
            [],
        )
    elif opened.topic == "unknown" and opened.call is not None:
        settle_unknown(state, state.calls.all[opened.call], event.verdict == "happened", event.value)
        state.calls.all[opened.call].has_no_result = event.value is None
    elif opened.topic == "once" and opened.task:
        said = {"happened": event.verdict == "happened", "result": event.value}
        state.plan.tasks[opened.task].once_answer = {**(opened.details or {}), **said}
    elif opened.topic == "stale" and opened.task and opened.call is not None:
        state.plan.tasks[opened.task].on_change = "redo" if event.value == "redo" else "keep"
    elif opened.topic == "stale" and opened.task:
        step = state.plan.tasks[opened.task]
        step.stale_answer = "redo" if event.value == "redo" else "keep"
        if step.stale_answer == "redo":
            for call in step.lasting_calls():  # a call in doubt was not among those shown
                call.reusable = False

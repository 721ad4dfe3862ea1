"""Events about requests, and what people answer."""

from planrail.core import events as e
from planrail.core.call_equality import content_keys
from planrail.core.fold.shared import close, on, settle_unknown, watch_path
from planrail.core.state import Request, RunState


@on(e.RequestOpened)
def _request_opened(state: RunState, event: e.RequestOpened) -> None:
    carried = list(event.carried or ())
    request = Request(event, state.updated, event.arguments, carried, event.ttl, state.setup, len(state.calls))
    state.requests[event.id] = state.open_requests[event.id] = request
    if event.topic in ("call", "stale", "assumption", "once") and event.task:
        task = state.tasks[event.task]
        task.request, task.state = request, "waiting_human"
        if event.topic == "call":
            state.last_approval[task.key] = request
            request.requested = task.fixed.requested if task.fixed else None
            for resource in event.versions or ():
                watch_path(state, resource)
    elif event.call is not None:
        state.calls[event.call].request = request


@on(e.RequestClosed)
def _request_closed(state: RunState, event: e.RequestClosed) -> None:
    close(state, state.requests[event.id], event.why)


@on(e.Answered)
def _answered(state: RunState, event: e.Answered) -> None:
    request = state.open_requests.get(event.request)
    if request is None:
        return
    opened = request.opened
    state.refreshes = 0
    if event.verdict == "reject":
        close(state, request, f"rejected by {event.by}")
        if opened.topic == "call":
            _rejected(state, request, event)
    elif opened.kind in ("approval", "plan_approval"):
        _approved(state, request, event)
    else:
        close(state, request, f"answered by {event.by}")
        _take_answer(state, opened, event)


def _rejected(state: RunState, request: Request, event: e.Answered) -> None:
    tool, task = request.opened.tool or "", state.tasks[request.opened.task or ""]
    why = f"{event.by} rejected it" + (f": {event.comment}" if event.comment else "")
    state.rejected.append(request)
    for key in content_keys(tool, state.definitions[task.step], task.unedited, request.arguments or {}):
        state.rejected_calls[key] = why
    state.rejected_tools.setdefault(tool, state.plan_version)


def _approved(state: RunState, request: Request, event: e.Answered) -> None:
    opened, approval = request.opened, {"by": event.by, "roles": event.roles or [], "at": event.at}
    if event.by_name is not None:
        approval["by_name"] = event.by_name
    if event.edits and opened.task:
        task = state.tasks[opened.task]
        if task.unedited is None:
            task.unedited = opened.arguments
        task.edits = {**(task.edits or {}), **event.edits}
        request.arguments, request.approvals = {**(request.arguments or {}), **event.edits}, []
    request.approvals.append(approval)
    held = {role for approval in request.approvals for role in approval["roles"]}
    if len(request.approvals) >= opened.approvers and held >= set(opened.roles or ()):
        close(state, request, "granted")
        if opened.kind == "plan_approval":
            state.plan_approval = request
            state.approved_calls |= set((opened.details or {})["shown"])
    elif event.edits:
        close(state, request, "edited")  # a second approver must see the new arguments under a new id


def _take_answer(state: RunState, opened: e.RequestOpened, event: e.Answered) -> None:
    if opened.topic in ("question", "planner"):
        answer = event.value if event.verdict == "answer" else event.comment or "approved"
        state.answers.append({"question": opened.message, "answer": answer, "by": event.by})
        if name := (opened.details or {}).get("input"):
            state.inputs[name] = answer
        state.trigger, state.failed_plans, state.refusals = state.trigger or "answer", set(), []
    elif opened.topic == "unknown" and opened.call is not None:
        settle_unknown(state, state.calls[opened.call], event.verdict == "happened", event.value)
        state.calls[opened.call].has_no_result = event.value is None
    elif opened.topic == "once" and opened.task:
        said = {"happened": event.verdict == "happened", "result": event.value}
        state.tasks[opened.task].once_answer = {**(opened.details or {}), **said}
    elif opened.topic == "stale" and opened.task and opened.call is not None:
        state.tasks[opened.task].on_change = "redo" if event.value == "redo" else "keep"
    elif opened.topic == "stale" and opened.task:
        step = state.steps[opened.task]
        step.stale_answer = "redo" if event.value == "redo" else "keep"
        for call in step.calls if step.stale_answer == "redo" else ():
            call.reusable = False

"""A run as callers see it: a snapshot, as attributes or as JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal, cast

from planrail import values
from planrail.checks.report import Diagnostic
from planrail.core import state as stored
from planrail.core.chat.progress import has_work
from planrail.core.events import RequestKind
from planrail.core.lazy import Deferred
from planrail.core.state.transitions import TaskState
from planrail.core.state.usage import Usage
from planrail.plans.definitions import ASK
from planrail.plans.facts import Fact
from planrail.text import brief


class _Name(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


_UNDER_WAY: tuple[TaskState, ...] = ("running", "unknown", "waiting_human")
_USERS_OWN = ("result", "output", "plan", "arguments")
Reason = Literal[
    "invalid_plan",
    "step_failed",
    "goal_not_met",
    "rejected",
    "denied",
    "cancelled",
    "budget_exhausted",
    "loop_detected",
    "insufficient_evidence",
    "planner_error",
]
StepState = TaskState
_Own = Callable[[Any], Any]  # what users' own values pass through: a copy, or nothing
_FieldBuilder = Callable[[stored.RunState, _Own], Any]


class RunStatus(_Name):
    PENDING = "pending"
    PLANNING = "planning"
    EXECUTING = "executing"
    WAITING_HUMAN = "waiting_human"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


@dataclass(frozen=True)
class StepStatus:
    state: StepState
    tool: str | None
    arguments: dict[str, Any] | None
    result: Any
    error: str | None
    attempts: int
    diff: str | None
    items: "list[StepStatus] | None"
    waived: str | None = field(default=None, kw_only=True)  # what a watch-only policy would have done
    steps: "dict[str, StepStatus] | None" = field(default=None, kw_only=True)  # of its body or sub-plan
    note: str | None = field(default=None, kw_only=True)  # on how it succeeded, such as without some items
    source: str | None = field(default=None, kw_only=True)  # its line, in a plan compiled from Python


@dataclass(frozen=True)
class Request:
    """Something that a person must answer."""

    id: str
    kind: RequestKind
    step: str | None
    message: str
    tool: str | None
    arguments: dict[str, Any] | None
    risk: str | None
    sources: dict[str, str]  # where each argument came from
    changes: list[str]  # since the step's last request
    approvers: int
    approved_by: list[str]
    roles: list[str]
    expires_at: float | None
    details: dict[str, Any]
    summary: str | None = field(default=None, kw_only=True)  # from the tool's `describe`


@dataclass(frozen=True)
class Run:
    id: str
    state: RunStatus
    reason: Reason | None
    detail: str | None  # why it stopped, in words
    goal: str
    output: Any
    plan_version: int
    plan: dict[str, Any] | None
    steps: dict[str, StepStatus]
    requests: list[Request]
    diagnostics: list[Diagnostic]
    facts: list[str]
    open_risks: list[str]  # calls in doubt, and effects that the outcome does not account for
    usage: dict[str, float]
    bundle: str | None  # the version of the planner that it keeps
    rolled_back: bool  # someone has asked for that; `open_risks` lists what is still in effect
    conversation: str | None = field(default=None, kw_only=True)  # its id, if the run is one
    watch_only: bool = field(default=False, kw_only=True)  # its policy stops nothing
    failed_items: list[str] = field(default_factory=list, kw_only=True)  # that the plan provided for, and went past
    retries: str | None = field(default=None, kw_only=True)  # the failed run that it took over
    retried_as: str | None = field(default=None, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        return plain(self, _as_json)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattribute__(self, name: str) -> Any:
            """Builds a field that `lazy_view` deferred, or all of them for `vars`."""
            stored_values = object.__getattribute__(self, "__dict__")
            for each in _LARGE_FIELDS if name == "__dict__" else [name]:
                if type(value := stored_values.get(each)) is Deferred:
                    stored_values[each] = value.compute()
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __repr__(self) -> str:
        why = f", reason={self.reason!r}, detail={self.detail!r}" if self.reason else ""
        waiting = f", requests={[request.id for request in self.requests]}" if self.requests else ""
        return f"Run(id={self.id!r}, state={self.state!r}{why}{waiting}, output={brief(self.output, 200)})"


def _as_json(value: Any) -> Any:
    """An output may be of the caller's own type."""
    return values.copy(value) if values.is_plain(value) else values.to_json(value, "The output")


def plain(shown: Any, own: Callable[[Any], Any] = values.copy) -> dict[str, Any]:
    """A run, step or request as JSON. Users' own values, which may be large, are passed through `own`."""

    def part(value: Any) -> Any:
        if value is None or type(value) in (str, int, float):  # most values, so ask this first
            return value
        if is_dataclass(value):
            return plain(value, own)
        if isinstance(value, dict):
            return {key: part(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [*map(part, value)]
        return value.value if isinstance(value, RunStatus) else value

    return {it.name: (own if it.name in _USERS_OWN else part)(getattr(shown, it.name)) for it in fields(shown)}


def status_of(state: stored.RunState) -> RunStatus:
    if state.ended:
        return RunStatus(state.ended.state)
    if state.conversation:
        if state.conversation.chat.open and has_work(state):
            return RunStatus.PLANNING if state.planning.asked else RunStatus.EXECUTING
        if state.requests.open:
            return RunStatus.WAITING_HUMAN
        is_acting = any(call.intent.side_effects for call in state.calls.running.values())
        return RunStatus.EXECUTING if is_acting else RunStatus.PENDING
    is_planning = state.phase == "executing" and (state.planning.asked or not state.plan.version)
    return RunStatus.PLANNING if is_planning else RunStatus(state.phase)


def view(state: stored.RunState) -> Run:
    """Shares values with the state, so take it from a state that is no longer being driven, or only read it."""
    return _view(state, {name: build(state, lambda value: value) for name, build in _LARGE_FIELDS.items()})


def lazy_view(state: stored.RunState, read: Callable[[Callable[[stored.RunState], Any]], Any]) -> Run:
    """Shares nothing with the state, and builds each large field when that is first read.

    `read(function)` must call the function on the state as it is now, however much later that is.
    """

    def deferred(build: _FieldBuilder) -> Deferred[Any]:
        return Deferred(lambda: read(lambda then: build(then, values.copy)))

    return _view(state, {name: deferred(build) for name, build in _LARGE_FIELDS.items()})


def _view(state: stored.RunState, large_fields: dict[str, Any]) -> Run:
    failed = state.stopping if state.ended else None
    return Run(
        id=state.id,
        state=status_of(state),
        reason=cast(Reason, failed.reason) if failed else None,
        detail=state.stopping.detail if state.stopping else None,
        goal=state.objective.goal,
        plan_version=state.plan.version,
        usage=usage_view(_all_usage(state)),
        bundle=state.started.bundle,
        rolled_back=state.undo.rollback is not None,
        conversation=state.started.conversation,
        watch_only=state.watch_only,
        retries=state.started.retries,
        retried_as=state.retried_as,
        **large_fields,
    )


def _all_usage(state: stored.RunState) -> Usage:
    if not (state.conversation and state.conversation.chat.turns):
        return state.usage
    total = Usage()
    total.include(state.conversation.chat.earlier_usage)
    total.include(state.usage)
    return total


def usage_view(usage: Usage) -> dict[str, float]:
    return {
        "steps": usage.steps,
        "decisions": usage.decisions,
        "replans": usage.replans,
        **{"model_calls": 0, "input_tokens": 0, "output_tokens": 0, "planning_tokens": 0, "unpriced_tokens": 0}
        | usage.models,
        "cost": round(usage.cost, 9),
        "seconds": round(usage.seconds, 3),
    }


def output_of(state: stored.RunState) -> Any:
    """A conversation's is the reply of its latest turn."""
    if state.conversation and state.conversation.chat.turns:
        ended = state.conversation.chat.turns[-1].ended
        return ended and (ended.reply if ended.output is None else ended.output)
    return state.ended.output if state.ended else None


def _diagnostics(state: stored.RunState, own: _Own) -> list[Diagnostic]:
    latest = state.conversation.chat.turns[-1] if state.conversation and state.conversation.chat.turns else None
    has_replied = latest and latest.ended and latest.ended.state == "succeeded"  # so what was refused is past
    refusals = [] if has_replied else state.planning.refusals
    stored_form = refusals[-1]["diagnostics"] if refusals else state.plan.warnings
    return [Diagnostic._from_dict(data) for data in own(stored_form)]


def _steps(state: stored.RunState, own: _Own) -> dict[str, StepStatus]:
    return {id: step_view(state, step, own) for id, step in state.plan.steps.items()}


def tasks_by_path(state: stored.RunState) -> dict[str, list[stored.Task]]:
    """Each step of the plan or of a body, with its task for each time that it is run."""
    found: dict[str, list[stored.Task]] = {}
    for task in state.plan.tasks.values():
        if task.index is None:
            found.setdefault(task.path, []).append(task)
    return found


def joint_state(tasks: list[stored.Task]) -> TaskState:
    """That which most needs a reader's attention."""
    states = {_shown_state(task) for task in tasks}
    order: tuple[TaskState, ...] = (
        "unknown",
        "waiting_human",
        "running",
        "failed",
        "pending",
        "cancelled",
        "compensated",
        "succeeded",
    )
    return next((name for name in order if name in states), "skipped" if states else "pending")


def _shown_state(task: stored.Task) -> TaskState:
    if task.state != "running" or not (parts := task.items or (task.body or {}).values()):
        return task.state
    states = set(map(_shown_state, parts))
    return next((name for name in _UNDER_WAY if name in states), "pending")


def failed_items(state: stored.RunState) -> list[str]:
    plan = state.plan

    def was_passed(task: stored.Task) -> bool:
        definition = plan.definition_of(task)
        if task.index is not None:
            return definition.get("on_item_failure") == "continue"
        return bool(definition.get("handled")) and "compute" not in definition

    return [f"{it.key}: {it.error}" for it in plan.tasks.values() if it.state == "failed" and was_passed(it)]


# The fields of a Run that grow with the run.
_LARGE_FIELDS: dict[str, _FieldBuilder] = {
    "output": lambda state, own: own(output_of(state)),
    "plan": lambda state, own: own(state.plan.document()) if state.plan.version else None,
    "steps": _steps,
    "requests": lambda state, _: [request_view(request) for request in state.requests.open.values()],
    "diagnostics": _diagnostics,
    "failed_items": lambda state, _: failed_items(state),
    "facts": lambda state, _: sorted(str(Fact(atom)) for atom in state.facts.true),
    "open_risks": lambda state, _: _open_risks(state),
}


def step_view(run: stored.RunState, task: stored.Task, own: _Own = lambda value: value) -> StepStatus:
    items = None if task.items is None else [step_view(run, item, own) for item in task.items]
    steps = None if task.body is None else {id: step_view(run, step, own) for id, step in task.body.items()}
    definition = run.plan.definition_of(task)
    call = task.call
    return StepStatus(
        state=_shown_state(task),
        tool=definition.get("tool", ASK if "ask" in definition else None),
        arguments=own(call.intent.arguments) if call else None,
        result=own(task.result),
        error=task.error,
        attempts=task.attempts,
        diff=call.diff if call else None,
        items=items,
        waived=call.intent.waived if call else None,
        steps=steps,
        note=task.note,
        source=run.plan.source_of(task),
    )


def request_view(request: stored.RequestState, own: _Own = values.copy) -> Request:
    opened = request.opened
    return Request(
        id=opened.id,
        kind=opened.kind,
        step=opened.task,
        message=opened.message,
        tool=opened.tool,
        arguments=own(request.arguments),
        risk=opened.risk,
        sources=dict(opened.sources or {}),
        changes=list(opened.changes or ()),
        approvers=opened.approvers,
        approved_by=[approval["by"] for approval in request.approvals],
        roles=list(opened.roles or ()),
        expires_at=request.expires_at,
        details={"topic": opened.topic}
        | {
            k: values.copy(v)
            for k, v in (opened.details or {}).items()
            if k not in ("covers", "shown", "plan", "since", "taken")
        },
        summary=opened.summary if request.arguments is opened.arguments else None,  # it is not of an edited call
    )


def _open_risks(state: stored.RunState) -> list[str]:
    def named(call: stored.Call) -> str:
        name = f'"{call.intent.task}" ({call.intent.tool})'
        return name if call.intent.undoes is None else f"undoing {name}"

    risks = [
        f"{named(c)} may or may not have taken effect"
        for c in (*state.calls.unknown.values(), *state.calls.doubtful.values())
    ]
    if state.retried_as:  # that run answers for them
        return []
    if state.stopping or state.undo.cause == "rollback":
        left = [call for call in state.calls.in_effect() if state.stopping or call.id < state.undo.calls_before]
        risks += [f"{named(call)} took effect, and was not undone" for call in left]
    elif state.ended and not state.conversation and (state.plan.version > 1 or state.resources.readers):
        left = [call for call in state.calls.in_effect() if not (call.intent.idempotent or state.plan.holders_of(call))]
        risks += [f"{named(c)} took effect with {brief(c.intent.arguments)}, and no step has its result" for c in left]
    return risks

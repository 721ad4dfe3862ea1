"""A run as callers see it: a snapshot, as attributes or as JSON."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from typing import Any, Literal, cast

from planrail import values
from planrail.checks.report import Diagnostic
from planrail.core import state as stored
from planrail.core.events import RequestKind
from planrail.core.state.transitions import TaskState
from planrail.plans.facts import Fact
from planrail.text import brief


class _Name(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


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
    rolled_back: bool  # someone has asked for that; `open_risks` lists what still stands

    def to_dict(self) -> dict[str, Any]:
        return plain(self)

    def __repr__(self) -> str:
        why = f", reason={self.reason!r}, detail={self.detail!r}" if self.reason else ""
        waiting = f", requests={[request.id for request in self.requests]}" if self.requests else ""
        return f"Run(id={self.id!r}, state={self.state!r}{why}{waiting}, output={brief(self.output, 200)})"


def plain(shown: Any, own: Callable[[Any], Any] = values.copy) -> dict[str, Any]:
    """A run, step or request as JSON. Users' own values, which may be large, are passed through `own`."""

    def part(value: Any) -> Any:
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
    is_planning = state.phase == "executing" and (state.planning.asked or not state.plan.version)
    return RunStatus.PLANNING if is_planning else RunStatus(state.phase)


def view(state: stored.RunState) -> Run:
    """Shares values with the state, so take it from a state that is no longer being driven, or only read it."""
    failed = state.stopping if state.ended else None
    refused = state.planning.refusals[-1]["diagnostics"] if state.planning.refusals else state.plan.warnings
    return Run(
        id=state.id,
        state=status_of(state),
        reason=cast(Reason, failed.reason) if failed else None,
        detail=state.stopping.detail if state.stopping else None,
        goal=state.objective.goal,
        output=state.ended.output if state.ended else None,
        plan_version=state.plan.version,
        plan=state.plan.document() if state.plan.version else None,
        steps={id: _step(step, state.plan.definitions[id].get("tool")) for id, step in state.plan.steps.items()},
        requests=[request_view(request) for request in state.requests.open.values()],
        diagnostics=[Diagnostic._from_dict(data) for data in refused],
        facts=sorted(str(Fact(atom)) for atom in state.facts.true),
        open_risks=_open_risks(state),
        usage={
            "steps": state.usage.steps,
            "decisions": state.usage.decisions,
            "replans": state.usage.replans,
            **{"model_calls": 0, "input_tokens": 0, "output_tokens": 0, "planning_tokens": 0, "unpriced_tokens": 0}
            | state.usage.models,
            "cost": round(state.usage.cost, 9),
            "seconds": round(state.usage.seconds, 3),
        },
        bundle=state.started.bundle,
        rolled_back=state.undo.rollback is not None,
    )


def _step(task: stored.Task, tool: str | None) -> StepStatus:
    items = None if task.items is None else [_step(item, tool) for item in task.items]
    state = task.state
    if items and state == "running":
        state = next(
            (name for name in ("running", "unknown", "waiting_human") if any(i.state == name for i in items)), "pending"
        )
    call = task.call
    return StepStatus(
        state,
        tool,
        call.intent.arguments if call else None,
        task.result,
        task.error,
        task.attempts,
        call.diff if call else None,
        items,
    )


def request_view(request: stored.RequestState) -> Request:
    opened = request.opened
    return Request(
        id=opened.id,
        kind=opened.kind,
        step=opened.task,
        message=opened.message,
        tool=opened.tool,
        arguments=values.copy(request.arguments),
        risk=opened.risk,
        sources=opened.sources or {},
        changes=opened.changes or [],
        approvers=opened.approvers,
        approved_by=[approval["by"] for approval in request.approvals],
        roles=opened.roles or [],
        expires_at=request.expires_at,
        details={"topic": opened.topic}
        | {k: v for k, v in (opened.details or {}).items() if k not in ("covers", "shown")},
    )


def _open_risks(state: stored.RunState) -> list[str]:
    def named(call: stored.Call) -> str:
        return f'{"undoing " * (call.intent.undoes is not None)}"{call.intent.task}" ({call.intent.tool})'

    risks = [
        f"{named(c)} may or may not have taken effect"
        for c in (*state.calls.unknown.values(), *state.calls.doubtful.values())
    ]
    if state.stopping or state.undo.cause == "rollback":
        risks += [f"{named(call)} took effect, and was not undone" for call in state.calls.in_effect()]
    elif state.ended and (state.plan.version > 1 or state.resources.readers):
        left = [call for call in state.calls.in_effect() if not (call.intent.idempotent or state.plan.holders_of(call))]
        risks += [f"{named(c)} took effect with {brief(c.intent.arguments)}, and no step has its result" for c in left]
    return risks

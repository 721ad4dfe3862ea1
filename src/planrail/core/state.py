"""A run's state: its journal, folded. Only `fold` changes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from planrail import values
from planrail.core.events import (
    ArgumentsFixed,
    CallStarted,
    Decided,
    Json,
    PlannerAsked,
    RequestOpened,
    RollbackRequested,
    RunEnded,
    RunStarted,
    Stopping,
)
from planrail.plans.facts import Atom
from planrail.tools.resources import PathIndex

if TYPE_CHECKING:
    from planrail.tools.spec import ToolSpec

ENDED = frozenset(["succeeded", "failed", "skipped", "cancelled", "compensated"])
NOT_BEGUN = frozenset(["pending", "waiting_human"])
NO_LABELS: list[Any] = []  # shared, since labels are replaced and never added to

# What a call did to the world. Reuse, `once`, totals, undo and open risks all go by this and by nothing else.
Effect = Literal["no", "maybe", "yes", "undone"]


@dataclass(slots=True, eq=False)
class Request:
    opened: RequestOpened
    at: float
    arguments: Json | None
    approvals: list[Json]
    ttl: float | None  # as opened, or as a later policy has shortened it
    setup: Json  # the run's, when it was opened
    calls_before: int  # how many had started by then
    status: str = "open"  # then granted, edited, used, rejected or answered; or the reason why it was closed
    requested: Json | None = None  # its call's arguments before the tool's validators

    @property
    def id(self) -> str:
        return self.opened.id

    @property
    def requested_arguments(self) -> Json | None:
        return self.arguments if self.requested is None else self.requested

    @property
    def expires_at(self) -> float | None:
        """An open request lasts from when it was opened; an approval, from when it was given."""
        since = min((approval["at"] for approval in self.approvals), default=self.at)
        return None if self.ttl is None else since + self.ttl

    def expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at


@dataclass(slots=True, eq=False)
class Call:
    id: int
    intent: CallStarted
    task: "Task"
    plan_version: int
    undo_was_shown: bool  # whoever approved it was told that a failure would undo it
    folder: str | None = None  # where its relative paths start
    definition: Json | None = None  # of its step
    unedited: Json | None = None  # its arguments before any edit or validator, if they were other ones
    requested: Json | None = None  # its arguments before the tool's validators
    status: Literal["running", "returned", "failed", "unknown"] = "running"
    effect: Effect = "no"
    counted_in: "Call | None" = None  # another attempt of the same idempotent call, whose effect stands for both
    counts_others: bool = False
    outcome: str | None = None
    was_cut_off: bool = False
    may_be_running: bool = False  # it was given up on, and has not reported since
    has_no_result: bool = False  # a person said that it happened, and gave none
    result: Any = None
    error: str | None = None
    changes: dict[str, list[str]] | None = None
    diff: str | None = None
    passed: bool = False
    reusable: bool = True
    reused_by: tuple[int, ...] = ()  # the plan versions whose steps have taken its result
    ended_before: int = 0  # the id of the next call to start after this one ended
    request: Request | None = None
    rested_on: list[str] | None = None  # once its step is removed: the steps that came before that one
    holders: list["Task"] = field(default_factory=list)
    _arguments_digest: str = ""

    @property
    def arguments_digest(self) -> str:
        self._arguments_digest = self._arguments_digest or values.digest(self.intent.arguments)
        return self._arguments_digest

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "unknown")

    @property
    def requested_arguments(self) -> Json:
        """With an approver's edits, and before the tool's validators: the form that a planner would write."""
        return self.intent.arguments if self.requested is None else self.requested

    @property
    def stands(self) -> bool:
        return self.effect == "yes"

    @property
    def may_stand(self) -> bool:
        return self.effect in ("yes", "maybe")

    @property
    def took_effect(self) -> bool:
        return self.effect in ("yes", "undone")

    @property
    def undone(self) -> bool:
        return self.effect == "undone"

    def serves(self, step: str) -> bool:
        """Whether this step made the call, or has ever taken its result."""
        return any(holder.step == step for holder in self.holders)

    def versions_after(self) -> dict[str, str]:
        """What it and its ancestors read, as this call left them."""
        seen, changes = {**(self.intent.basis or {}), **(self.intent.versions or {})}, self.changes or {}
        return {name: changes[name][1] if name in changes else version for name, version in seen.items()}


@dataclass(slots=True, eq=False)
class Task:
    """What is gated and recorded as one: a step, or one item of a step."""

    key: str
    step: str
    version: int  # of the plan that defined it, or last reset it
    generation: int = 0
    index: int | None = None
    state: str = "pending"
    result: Any = None
    error: str | None = None
    failure: str | None = None
    labels: list[Any] = field(default_factory=lambda: NO_LABELS)
    call: Call | None = None
    attempts: int = 0
    retries: int = 0
    redone: int = 0
    first_started: float = 0
    not_before: float = 0
    request: Request | None = None
    edits: Json | None = None
    unedited: Json | None = None  # its arguments before any edit or validator, once either has applied
    fixed: ArgumentsFixed | None = None
    once_answer: Json | None = None  # what a person said of another run's attempt under its `once` key
    on_change: str | None = None  # "keep" or "redo", for an equal call that was made on other versions
    has_twin: bool = False  # another step once took the same call's result
    written_in: int = 0  # the version of the plan that first asked for this call; a retry or a reset keeps it
    ended_in: int = 0  # the version of the plan when it ended
    # Steps only:
    items: list["Task"] | None = None
    item_by_arguments: dict[str, str] | None = None  # by digest, where the tool's types changed them
    calls: list[Call] = field(default_factory=list)
    reads: dict[str, None] = field(default_factory=dict)
    taint: list[Any] = field(default_factory=lambda: NO_LABELS)  # labels on what its planner had read
    proposed: bool = False  # by a planner
    appended: bool = False
    went_stale: bool = False
    stale_answer: str | None = None  # "keep" or "redo"

    def units(self) -> list["Task"]:
        return [self] if self.items is None else self.items

    def is_optimistic(self, spec: "ToolSpec | None") -> bool:
        """After losing one race, a call takes the lock like any other.

        So does one that can be undone: writes that overlap have no order in which to undo them.
        """
        if spec is None or spec.on_conflict != "retry" or self.redone:
            return False
        return spec.idempotent and not (spec.has_side_effects and spec.can_undo)

    def lasting_calls(self) -> list[Call]:
        """The step's calls that took effect and cannot safely be made again."""
        return [call for call in self.calls if call.stands and call.reusable and not call.intent.idempotent]


@dataclass(slots=True, eq=False)
class Delegation:
    """An open step that names its planner."""

    step: str
    planners: list[str]  # the last is at work; the others handed over
    goal: str | None = None  # as a handoff restated it
    notes: Any = None
    spent: dict[str, int] = field(default_factory=dict)  # by limit


@dataclass(slots=True, eq=False)
class StaleResult:
    """A result that went stale after a planner had seen it."""

    versions: range  # of the plan, written while it stood
    result: Any


@dataclass(slots=True, eq=False)
class WriteChain:
    """The versions that a resource has passed through by the run's own writes, with no other change between them."""

    latest: str
    replaced_by: dict[str, int] = field(default_factory=dict)  # for each earlier version, a call's id

    def leads(self, seen: str | None, now: str | None, first_call: int) -> bool:
        """Whether calls from `first_call` on account for the whole change from one version to the other."""
        return now == self.latest and self.replaced_by.get(seen or "", -1) >= first_call


@dataclass(slots=True, eq=False)
class RunState:
    started: RunStarted = field(init=False)
    created: float = 0
    updated: float = 0
    phase: str = "pending"
    setup: Json = field(default_factory=dict)  # replaced, and never changed in place
    first_setup: Json = field(default_factory=dict)
    raised: Json = field(default_factory=dict)  # limits that a person changed
    paused: bool = True
    cancelled: bool = False
    clock: float | None = None
    stopping: Stopping | None = None
    ended: RunEnded | None = None

    goal: str = ""
    constraints: list[str] = field(default_factory=list)
    achieve: list[str] = field(default_factory=list)
    inputs: Json = field(default_factory=dict)
    answers: list[Json] = field(default_factory=list)
    callers_declarations: Json = field(default_factory=dict)  # of inputs, in the plan that the run was started with
    callers_results: Json = field(default_factory=dict)  # of that plan's steps, where a revision has since reset them
    planners_declarations: dict[str, list[Any]] = field(default_factory=dict)  # by input: the labels on its author

    planners: list[str] = field(default_factory=list)  # the last is at work; the others handed over
    delegated_goal: str | None = None
    delegations: dict[str, Delegation] = field(default_factory=dict)
    whole_of: dict[str, str] = field(default_factory=dict)  # by part
    subject: str | None = None  # the open step that a planner was last asked about
    trigger: str | None = None  # why the planner is due to be asked, where the steps do not show it
    asked: PlannerAsked | None = None  # kept until the answer has been accepted or refused
    proposal: Decided | None = None
    refusals: list[Json] = field(default_factory=list)  # since the last accepted decision
    notes: Any = None
    findings: Any = None
    planner_labels: list[Any] = field(default_factory=list)
    failed_plans: set[str] = field(default_factory=set)
    repairs_in_a_row: int = 0
    replaced_at: int = 0  # the plan version that stood when the goal was last replaced
    amending: str | None = None  # "new_goal" or "amendment", until a revision has taken it in

    plan_version: int = 0
    header: Json = field(default_factory=dict)
    definitions: dict[str, Json] = field(default_factory=dict)
    warnings: list[Json] = field(default_factory=list)
    steps: dict[str, Task] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)  # steps and items

    calls: list[Call] = field(default_factory=list)  # by id
    running: dict[int, Call] = field(default_factory=dict)
    unknown: dict[int, Call] = field(default_factory=dict)
    doubtful: dict[int, Call] = field(default_factory=dict)  # failed, and may have taken effect
    doubtful_by_digest: dict[str, dict[int, Call]] = field(default_factory=dict)
    stragglers: dict[str, set[int]] = field(default_factory=dict)  # by digest: given up on, and not heard from since
    under_key: dict[str, list[Call]] = field(default_factory=dict)  # by `once` key
    writers: list[Call] = field(default_factory=list)  # in the order that they ended
    last_effect: int = -1
    undo_queue: list[int] = field(default_factory=list)  # the next is last
    undo_cause: str | None = None
    rollback: RollbackRequested | None = None

    facts: set[Atom] = field(default_factory=set)
    fact_log: list[tuple[Task | None, Atom, bool]] = field(default_factory=list)
    fact_sources: dict[Atom, Task | None] = field(default_factory=dict)
    readers: dict[str, dict[str, set[str]]] = field(default_factory=dict)  # resource, version seen, steps
    read_paths: PathIndex | None = None  # of the resources that steps have read, or that approvals rest on
    own_writes: dict[str, WriteChain] = field(default_factory=dict)  # by resource
    approved_writes: dict[str, WriteChain] = field(default_factory=dict)
    stale_results: dict[str, list[StaleResult]] = field(default_factory=dict)  # by step
    refreshes: int = 0  # since a person last answered

    requests: dict[str, Request] = field(default_factory=dict)
    open_requests: dict[str, Request] = field(default_factory=dict)
    last_approval: dict[str, Request] = field(default_factory=dict)  # by task, to say what changed
    rejected: list[Request] = field(default_factory=list)
    rejected_calls: dict[str, str] = field(default_factory=dict)  # why, by content key
    rejected_tools: dict[str, int] = field(default_factory=dict)  # the plan's version at the first rejection
    plan_approval: Request | None = None
    approved_calls: set[str] = field(default_factory=set)  # risky steps that a plan approval has shown

    steps_used: int = 0
    decisions: int = 0
    replans: int = 0
    candidates: int = 0
    usage: Json = field(default_factory=dict)
    cost: float = 0
    seconds: float = 0
    failures: dict[str, int] = field(default_factory=dict)  # in a row, by tool
    trail: list[tuple[str, Any]] = field(default_factory=list)  # digest and outcome, for finding loops
    outcomes: dict[str, list[tuple[int, Any]]] = field(default_factory=dict)  # by digest: plan version, outcome

    @property
    def id(self) -> str:
        return self.started.run

    @property
    def tenant(self) -> str:
        return str(self.started.principal["tenant"])

    @property
    def is_unfinished(self) -> bool:
        """Whether a driver has something to do, with no word from a person."""
        if self.ended:
            return bool(self.running or (self.undo_queue and not self.open_requests))
        return self.phase != "waiting_human"

    @property
    def planner(self) -> str | None:
        return self.planners[-1] if self.planners else None

    def enclosing(self, id: str | None) -> list[str]:
        """A step, and the open steps that it is part of, innermost first."""
        chain = []
        while id is not None:
            chain.append(id)
            id = self.whole_of.get(id)
        return chain

    def delegations_over(self, id: str | None) -> list[Delegation]:
        return [self.delegations[whole] for whole in self.enclosing(id) if whole in self.delegations]

    def charge(self, id: str | None, limit: str, amount: int) -> None:
        for delegation in self.delegations_over(id):
            delegation.spent[limit] = delegation.spent.get(limit, 0) + amount

    def add_usage(self, usage: Json) -> None:
        for name, amount in usage.items():
            self.usage[name] = self.usage.get(name, 0) + amount
        self.cost += usage.get("cost", 0)

    @property
    def tokens(self) -> int:
        return int(self.usage.get("input_tokens", 0) + self.usage.get("output_tokens", 0))

    @property
    def undoes_on_failure(self) -> bool:
        return self.header.get("on_failure") == "compensate"

    def document(self) -> Json:
        return {**self.header, "steps": list(self.definitions.values())}

    def spent(self) -> dict[str, float]:
        return {
            "max_steps": self.steps_used,
            "max_decisions": self.decisions,
            "max_replans": self.replans,
            "max_candidates": self.candidates,
            "max_tokens": self.tokens,
            "max_planning_tokens": self.usage.get("planning_tokens", 0),
            "max_cost": self.cost,
            "max_seconds": self.seconds,
        }

    def is_current(self, call: Call) -> bool:
        """Whether a task still waits on this call. A revision or an outside change can leave one behind."""
        return call.task.call is call and self.tasks.get(call.task.key) is call.task

    def waits_for(self, call: Call) -> bool:
        """Whether the call's outcome is still to decide its task's. That of a reopened call has been decided."""
        return self.is_current(call) and call.task.state not in ENDED

    def holders_of(self, call: Call) -> set[Task]:
        """The tasks of the present plan whose result is this call's."""
        return {task for task in call.holders if task.call is call and self.tasks.get(task.key) is task}

    def standing_effects(self) -> Iterator[Call]:
        return (call for call in self.calls if call.stands)

    def possible_effects(self) -> list[Call]:
        """The calls that have ended, and whose effects are or may be in the world."""
        return [*self.standing_effects(), *self.doubtful.values()]

    def changed_since(self, request: Request, versions: dict[str, str]) -> list[str]:
        """What a request rests on that has changed, other than by the run's own approved writes."""
        seen, changed = request.opened.versions or {}, []
        for name in {**seen, **versions}:
            chain, before, now = self.approved_writes.get(name), seen.get(name), versions.get(name)
            if before != now and not (chain and chain.leads(before, now, request.calls_before)):
                changed.append(name)
        return changed

    def facts_without(self, tasks: set[Task]) -> set[Atom]:
        latest = {atom: holds for source, atom, holds in self.fact_log if source not in tasks}
        return {atom for atom, holds in latest.items() if holds}

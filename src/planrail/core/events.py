"""Everything that a journal holds. These names and fields are the stored format.

An observation comes from outside: the shell or a person. A conclusion is what the core made of it. Feeding a run's
observations to a new core gives the same conclusions.
"""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Literal

Json = dict[str, Any]
RequestKind = Literal["approval", "plan_approval", "clarification", "unknown_outcome", "review", "event"]
DeferralReason = Literal["retry", "poll", "redo", "resume", "changed", "wait"]
Scope = Literal["step", "rest", "plan"]  # how much of the plan a planner is asked to change
UndoCause = Literal["revision", "failure", "rollback"]
Topic = Literal[
    "call", "stale", "assumption", "once", "unknown", "undo_gate", "undo", "event",
    "plan", "question", "planner", "budget", "evidence", "probe", "model",
]  # fmt: skip
AnswerVerdict = Literal["approve", "reject", "answer", "happened", "not_happened"]
StopMode = Literal["drain", "cleanup", "halt", "abort"]
Outcome = Literal[
    "returned",
    "unstorable",  # it returned, but the result cannot be kept
    # Nothing took effect:
    "failed",
    "retryable",
    "unstarted",
    # Something may have:
    "failed_in_doubt",  # the other side reported a failure, and may have acted first
    "error",
    "timeout",
    "interrupted",
    "lost",
]
CLEAN = ("failed", "retryable", "unstarted")
CUT_OFF = ("timeout", "interrupted", "lost")  # the call may still be running


class Event:
    __slots__ = ()


class Observation(Event):
    __slots__ = ()


@dataclass(slots=True)
class RunStarted(Observation):
    run: str
    goal: str
    principal: Json
    plan: Any = None
    inputs: Json | None = None
    facts: list[str] | None = None
    achieve: list[str] | None = None
    planner: str | None = None
    origin: Json | None = None  # how a later command finds the tools again
    plan_only: bool = False
    bundle: str | None = None  # it plans this run to its end, whatever is rolled out later
    track: Literal["live", "canary"] | None = None  # where the store's rollout chose its planner
    by_name: bool | None = None  # its principal's roles and permissions come from the policy's `people`
    conversation: str | None = None  # its id, if the run is one
    output_schema: Json | None = None
    asks_ahead: bool = False  # for the approvals of items that wait their turn. Runs of format 1 do not
    retries: str | None = None  # the failed run that it takes over
    inherited: list[list[Any]] | None = None  # that run's turns, after any that it inherited: a time, and stored events


@dataclass(slots=True)
class RetryRequested(Observation):
    by: str
    run: str  # that takes this one over


@dataclass(slots=True)
class Signalled(Observation):
    """An event has come for a step that waits."""

    request: str
    id: str  # equal for the same event, sent again
    by: str
    at: float
    data: Any = None


@dataclass(slots=True)
class Configured(Observation):
    """A conversation takes on a process's settings. `setup` holds those that differ from the record."""

    setup: Json


@dataclass(slots=True)
class UserSaid(Observation):
    text: str
    key: str | None = None


@dataclass(slots=True)
class CallRequested(Observation):
    """A conversation's caller asks for a call or, with `task`, goes on with one."""

    process: str  # that will make it
    tool: str | None = None  # this and the arguments are left out where the key is already the task's
    arguments: Json | None = None
    key: str | None = None
    task: str | None = None
    holds: bool = False  # the caller only wants to know whether it could start
    plan_step: str | None = None  # it is this step's, in the plan that the open turn is running


@dataclass(slots=True)
class CallAbandoned(Observation):
    """Its caller gave up before it had started."""

    task: str


@dataclass(slots=True)
class PlanSubmitted(Observation):
    """A conversation's caller wants these calls approved together. The plan has passed the check."""

    plan: str  # its digest
    goal: str
    calls: list[Json]  # as the approver is shown them
    covers: list[Json]  # the `mark` of each that the approval covers, and the marks and tools that it must follow


@dataclass(slots=True)
class RejectionLifted(Observation):
    request: str
    by: str
    roles: list[str] | None = None


@dataclass(slots=True)
class RollbackContinued(Observation):
    """A process is ready to make a conversation's next undo."""

    process: str


@dataclass(slots=True)
class ChatTurnStarted(Observation):
    """Planrail's agent is to answer the user. With no text, it follows up a late answer or a model's outage."""

    planner: str
    text: str | None = None
    files: list[Json] | None = None
    key: str | None = None
    output_schema: Json | None = None
    bundle: str | None = None
    track: Literal["live", "canary"] | None = None
    host: str | None = None  # the service or the workers, if they keep it going
    has_deps: bool = False  # so only the program that has them can
    streams: bool = False


@dataclass(slots=True)
class ChatTurnContinued(Observation):
    """The turn's driver asks what comes next."""

    seconds: float = 0  # that it has worked since it last said


@dataclass(slots=True)
class ChatTurnLeft(Observation):
    seconds: float = 0
    waits_for: list[str] | None = None  # requests. With none, it was interrupted


@dataclass(slots=True)
class ChatTurnAbandoned(Observation):
    """The user has written again."""


@dataclass(slots=True)
class ChatPlanEnded(Observation):
    decision: int
    detail: str  # in words for the planner
    succeeded: bool = False
    outcome: Json | None = None  # of a plan in Python: what it returned, or where it stopped


@dataclass(slots=True)
class ChatProbesEnded(Observation):
    facts: list[str] | None = None


@dataclass(slots=True)
class Resumed(Observation):
    """A driver took the run. `setup` holds whichever of tools, policy, budget and so on differ from the record."""

    setup: Json | None = None
    slept: bool = False  # it had no driver only because it was waiting for a timer, and that time counts


@dataclass(slots=True)
class Submitted(Observation):
    """The run is left for a worker to take."""


@dataclass(slots=True)
class Decided(Observation):
    turn: int
    decision: Any = None
    error: str | None = None
    passing: bool = False  # the error is transient, as when a model is down
    exhausted: str | None = None  # the limit that stopped the planner
    usage: Json | None = None
    basis: Json | None = None  # the bundle, planner, models, tools and prompt that it came from
    code: str | None = None  # of a model's error
    messages: list[Json] | None = None  # added to the planner's history, whatever becomes of the decision


@dataclass(slots=True)
class Prepared(Observation):
    ticket: int
    versions: dict[str, str] | None = None
    facts: list[str] | None = None
    once: Json | None = None
    snapshots: Json | None = None
    error: str | None = None
    checks: Json | None = None  # see `policy.verdicts.CheckAnswers`
    totals: dict[str, str] | None = None
    summary: str | None = None


@dataclass(slots=True)
class Resolved(Observation):
    """The tool's own validators and defaults have been applied to a call's arguments."""

    ticket: int
    arguments: Json | None = None  # None where they changed nothing
    error: str | None = None


@dataclass(slots=True)
class CallEnded(Observation):
    call: int
    outcome: Outcome
    result: Any = None
    error: str | None = None
    changes: dict[str, list[str]] | None = None  # a resource's version before the call, and after
    diff: str | None = None
    late: bool = False  # a thread that had been given up on has stopped
    usage: Json | None = None  # of models, by a reasoning tool
    retry_after: float | None = None  # seconds, as the other side asked
    envelope: Any = None  # what another framework needs, besides the result, to give the same reply again
    raised: list[str] | None = None  # the class of the tool's exception, and its bases
    attachments: list[Any] | None = None  # that came with an error


@dataclass(slots=True)
class Reconciled(Observation):
    call: int
    happened: bool | None = None  # None: it cannot tell
    result: Any = None
    error: str | None = None


@dataclass(slots=True)
class Answered(Observation):
    request: str
    verdict: AnswerVerdict
    by: str
    at: float
    roles: list[str] | None = None
    value: Any = None
    edits: Json | None = None
    comment: str | None = None
    by_name: bool | None = None  # the roles come from the policy's `people`


@dataclass(slots=True)
class Amended(Observation):
    by: str
    goal: str | None = None
    constraint: str | None = None
    achieve: list[str] | None = None
    budget: Json | None = None


@dataclass(slots=True)
class CancelRequested(Observation):
    by: str


@dataclass(slots=True)
class RollbackRequested(Observation):
    by: str
    roles: list[str] | None = None
    permissions: list[str] | None = None
    by_name: bool | None = None  # those come from the policy's `people`


@dataclass(slots=True)
class Interrupted(Observation):
    """The driver is leaving, as on Ctrl-C. The run can be resumed."""


@dataclass(slots=True)
class Woke(Observation):
    """A time that the core was waiting for has come."""

    recheck: bool = False  # an open approval may have expired, or what it rests on may have changed


@dataclass(slots=True)
class PlannerAsked(Event):
    turn: int
    trigger: str
    scope: Scope
    step: str | None = None  # the open step to expand
    repair: bool = False
    failed_plan: str | None = None  # the fingerprint of a plan that must not come again
    labels: list[Any] | None = None  # on the results that the planner is shown


@dataclass(slots=True)
class ProposalRefused(Event):
    diagnostics: list[Json]


@dataclass(slots=True)
class ProposalTaken(Event):
    """A decision that changes no plan was accepted."""

    planner: str | None = None  # a handoff's target
    goal: str | None = None
    observed: bool = False  # the probes have answered, so the same question is put again


@dataclass(slots=True)
class PlanAccepted(Event):
    version: int
    header: Json  # the plan without its steps
    upsert: list[Json]
    remove: list[str] | None = None
    reset: list[str] | None = None  # run afresh
    retry: list[str] | None = None  # run again, keeping the calls that succeeded
    appended: bool = False  # by a tool_call decision
    diff: list[str] | None = None
    warnings: list[Json] | None = None
    left_behind: dict[str, list[str]] | None = None  # removed steps that may have had effects, and their ancestors
    again: bool = False  # its new steps make their calls even if equal ones have been made


@dataclass(slots=True)
class ChatCallsAccepted(Event):
    decision: int
    calls: list[Json]  # each a tool and literal arguments, or the `task` of an equal call that waits


@dataclass(slots=True)
class ChatPlanAccepted(Event):
    decision: int
    plan: Json
    digest: str | None = None  # if it needs an approval


@dataclass(slots=True)
class ChatProbesAccepted(Event):
    decision: int
    facts: list[str] | None = None


@dataclass(slots=True)
class ChatTaskLeftOpen(Event):
    """It outlasts its turn, and the agent is to hear what comes of it."""

    task: str | None = None
    plan: str | None = None  # in place of a task, a plan's digest


@dataclass(slots=True)
class ChatTurnEnded(Event):
    state: Literal["succeeded", "failed"]
    reply: str | None = None
    output: Any = None
    reason: str | None = None
    detail: str | None = None
    code: str | None = None  # of a model's error


@dataclass(slots=True)
class ItemsListed(Event):
    step: str
    count: int
    keys: list[str] | None = None  # of the items' content. A plain list of calls has none, and goes by its calls'


@dataclass(slots=True)
class RoundAdded(Event):
    step: str
    item: Any = None


@dataclass(slots=True)
class BodyBegun(Event):
    task: str


@dataclass(slots=True)
class StepsReopened(Event):
    """These are tried again, and keep whatever in them succeeded."""

    steps: list[str]


@dataclass(slots=True)
class ArgumentsFixed(Event):
    """Policy, approvers, the tool and its hooks get these arguments, for as long as the task requests the same ones."""

    task: str
    version: str  # of the tool
    requested: Json
    arguments: Json | None = None  # None where they are as requested


@dataclass(slots=True)
class BasisFixed(Event):
    """What a conversation's call rests on: by resource, the fields of a `Reading`."""

    task: str
    readings: dict[str, list[Any]]


@dataclass(slots=True)
class CallHeld(Event):
    """A conversation's call must wait until another's outcome is known."""

    task: str


@dataclass(slots=True)
class CallStarted(Event):
    """The intent to call a tool. If the call has side effects, this is on disk before it starts."""

    call: int
    task: str
    tool: str
    arguments: Json
    digest: str
    version: str = "1"
    attempt: int = 1
    side_effects: bool = False
    idempotent: bool = False
    cost: float = 0
    reads: list[str] | None = None
    writes: list[str] | None = None
    versions: dict[str, str] | None = None
    basis: dict[str, str] | None = None  # the versions of what its ancestors read
    snapshots: Json | None = None
    once: str | None = None
    approval: str | None = None
    labels: list[Any] | None = None
    undoes: int | None = None
    resolved: bool = False  # the tool's validators have seen these arguments, and must not change them again
    changed_since_snapshots: bool = False  # they are an earlier attempt's, which left no record of what it wrote
    once_before: Json | None = None  # another run's attempt under the same key, whose outcome is still in doubt
    counts: dict[str, str] | None = None  # what it adds to each series that a limit counts
    waived: str | None = None  # what a watch-only policy would have done


@dataclass(slots=True)
class CallReopened(Event):
    """A call that failed may have taken effect, and another call now depends on whether it did."""

    call: int


@dataclass(slots=True)
class TaskDeferred(Event):
    task: str
    why: DeferralReason
    until: float = 0
    error: str | None = None


@dataclass(slots=True)
class TaskEnded(Event):
    task: str
    state: Literal["succeeded", "failed", "skipped", "cancelled"]
    call: int | None = None  # whose result it takes
    result: Any = None  # where there is no such call
    error: str | None = None
    failure: str | None = None
    effects: list[Any] | None = None  # [holds, predicate, terms...]
    labels: list[Any] | None = None
    reused: bool = False
    adopted: bool = False  # under a `once` key, whatever has changed since the call read it
    note: str | None = None  # on how it succeeded
    raised: list[str] | None = None  # by a Python expression: the exception's class, and its bases


@dataclass(slots=True)
class FactsObserved(Event):
    facts: list[str]


@dataclass(slots=True)
class WentStale(Event):
    steps: list[str]
    resources: list[str]


@dataclass(slots=True)
class RequestOpened(Event):
    id: str
    kind: RequestKind
    topic: Topic
    message: str
    task: str | None = None
    call: int | None = None
    tool: str | None = None
    version: str | None = None
    arguments: Json | None = None
    risk: str | None = None
    versions: dict[str, str] | None = None
    approvers: int = 1
    roles: list[str] | None = None
    ttl: float | None = None
    sources: dict[str, str] | None = None
    changes: list[str] | None = None
    carried: list[Json] | None = None  # the approval of whoever edited the call
    details: Json | None = None
    summary: str | None = None
    concerns: list[str] | None = None  # see `Verdict`


@dataclass(slots=True)
class RequestClosed(Event):
    id: str
    why: str


@dataclass(slots=True)
class BudgetRaised(Event):
    limits: Json


@dataclass(slots=True)
class UndoQueued(Event):
    calls: list[int]
    cause: UndoCause


@dataclass(slots=True)
class UndoEnded(Event):
    call: int
    done: bool = True  # if not, the rest of the queue is given up too
    why: str | None = None


@dataclass(slots=True)
class Stopping(Event):
    """The run, or a conversation's turn, will fail.

    drain: other branches go on; cleanup: only `after` steps do; halt: none; abort: stop calls.
    """

    reason: str
    detail: str
    mode: StopMode


@dataclass(slots=True)
class Waiting(Event):
    """Only a person can move the run on."""


@dataclass(slots=True)
class RunEnded(Event):
    state: Literal["succeeded", "failed"]
    output: Any = None


# Slotted dataclasses are made twice, so the classes are found by name rather than by __subclasses__().
_KINDS: dict[str, Any] = {name: kind for name, kind in globals().items() if hasattr(kind, "__dataclass_fields__")}


@cache
def _defaults(kind: Any) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in fields(kind)]


def encode(event: Event) -> Json:
    """Fields that have their defaults are left out."""
    kind: Any = type(event)
    data = {"event": kind.__name__}
    for name, default in _defaults(kind):
        value = getattr(event, name)
        if value is not default and value != default:
            data[name] = value
    return data


def decode(data: Json) -> Event:
    given = data.copy()
    event: Event = _KINDS[given.pop("event")](**given)
    return event


@dataclass(slots=True)
class Turn:
    """Some observations and all that followed from them. A turn is stored whole or not at all."""

    at: float
    events: list[Event]

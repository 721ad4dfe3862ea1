"""All that a planner is given, and all that it can say.

Decisions
---------

Each `decision`, with its fields:
- `tool_call`: `tool`, `arguments`, `version`; appends one step. `calls`, a list of these, appends several that run
  together. `again: true` makes a call even if an equal one has been made
- `observe`: `facts`; has the probes look these up, and asks the planner again
- `plan`: `plan`, `approve_once`; the first plan, or its replacement. Finished steps stay. `approve_once` asks for one
  approval of the risky calls that it shows
- `patch`: `upsert`, `remove`; steps to put in, and ids to take out
- `finish`: `output`, `status`; `completed`, or `insufficient_evidence`
- `clarify`: `question`, `input`, `answer_schema`; opens a `clarification`. The answer must fit the schema, and
  becomes the input named by `input`
- `request_human`: `reason`; opens a `review`
- `handoff`: `to`, `goal`; another planner, from `Runtime(planners={...})` or built in, continues the run
- `give_up`: `reason`; no tool fits, or no way is left
- `unreadable`: `reason`; the model's reply was of no use: count a repair, and ask again

Any decision may add `reason_summary`, `confidence` (recorded, never acted on), a `lesson` on a failure, and `notes`,
which come back as `context.notes`. Keep state there rather than on the object, so that it survives a restart.

The context
-----------

- `goal`, `achieve`, `constraints`, `inputs`, `facts`, `answers`: what is wanted and known
- `tools`, `relevant_tools`: those that this principal may use now; those worth a place in a prompt
- `run_goal`, `advice`: the user's goal, where `goal` is an open step's; `instructions`, and what memory recalls
- `ask`: `await context.ask(prompt, schema=None, role="planning")` gives the configured model's reply, within the
  budget
- `trigger`: why it is asked: `start`, `refused`, `failure`, `assumption`, `outside_change`, `open_step`, `answer`,
  `amendment`, `new_goal`, `handoff`, or `idle` when nothing is left to run
- `scope`: how much to change. Failures in a row widen it: `step`, `rest`, `plan`
- `plan`, `steps`, `failed_steps`, `open_step`: the run so far
- `failed_actions`: tools with side effects that failed, with nothing done in their place
- `now`, `output_schema`: when it was asked; what the output must fit
- `diagnostics`, `refusals`: why proposals were refused
- `remaining`, `meter`: what is left of each limit; call `meter.charge(input_tokens, output_tokens, cost)` for each
  model call of your own
"""

import copy
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, model_validator

from planrail.checks.report import Diagnostic
from planrail.core.lazy import LazyField
from planrail.core.state.chat import UserMessage
from planrail.core.state.planning import LastDecision
from planrail.documents.shapes import Shape
from planrail.errors import ModelError
from planrail.plans.document import Name, Names, Plan, Step
from planrail.tools.context import DEFAULT_TENANT
from planrail.tools.spec import ToolSpec

Role = Literal["planning", "execution", "judging"]
REMARKS = ("reason_summary", "confidence", "notes", "lesson")  # two decisions that differ only in these are the same
_REQUIRED = {"tool_call": "tool", "plan": "plan", "clarify": "question", "handoff": "to"}


def without_remarks(decision: Any) -> Any:
    if not isinstance(decision, dict):
        return decision
    return {key: value for key, value in decision.items() if key not in REMARKS}


def as_document(value: Any) -> Any:
    """Plans, steps and decisions as plain dicts, so that the check can report their faults in full."""
    if isinstance(value, Plan | Step | Decision):
        return value.model_dump(by_alias=True, exclude_defaults=True)
    if isinstance(value, Mapping):
        return {key: as_document(item) if key in ("plan", "upsert") else item for key, item in value.items()}
    return [as_document(item) for item in value] if isinstance(value, list | tuple) else value


class ToolCall(Shape):
    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    version: Name | None = None


class Decision(Shape):
    """A planner's proposal. A dict with the same keys does as well."""

    decision: Literal[
        "tool_call",
        "plan",
        "patch",
        "finish",
        "clarify",
        "request_human",
        "handoff",
        "give_up",
        "unreadable",
        "observe",
    ]
    tool: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    version: Name | None = None
    calls: list[ToolCall] = Field(default_factory=list)  # tool_call: several at once, in place of `tool`
    again: bool = False  # tool_call: make it even if an equal call has been made
    facts: Names = Field(default_factory=list)  # observe: for the probes to look up
    plan: Annotated[Any, BeforeValidator(as_document)] = None
    approve_once: bool = False  # plan, patch: ask for one approval of the calls that it shows, as `approve_plans` does
    upsert: Annotated[list[Any], BeforeValidator(as_document)] = Field(default_factory=list)
    remove: Names = Field(default_factory=list)
    output: Any = None
    status: Literal["completed", "insufficient_evidence"] = "completed"
    question: str | None = None
    input: str | None = None  # clarify: the answer becomes the run's input of this name
    answer_schema: dict[str, Any] | None = None  # clarify: an answer that does not fit is refused
    reason: str | None = None
    to: str | None = None
    goal: str | None = None
    reason_summary: str | None = None
    confidence: float | None = None  # recorded as the planner's own claim; nothing depends on it
    notes: Any = None  # comes back as context.notes, across restarts
    lesson: str | None = None  # on the failure that it was asked about; kept where the runtime has a memory

    @model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        name = _REQUIRED.get(self.decision)
        if self.calls and (self.tool or self.decision != "tool_call"):
            raise ValueError('"calls" takes the place of "tool" in a tool_call decision. Remove one.')
        if name and getattr(self, name) is None and not self.calls:
            raise ValueError(f'A {self.decision} decision needs "{name}". Add it.')
        return self


class OutOfBudget(Exception):
    """Raised inside a planner when its next model call would pass a limit."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"{limit} is used up")
        self.limit = limit


@dataclass
class Meter:
    """Counts one decision's model use against what is left of the run's budget."""

    tokens_left: int | None = None
    cost_left: float | None = None
    planning_tokens_left: int | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    _basis: dict[str, Any] = field(default_factory=dict, repr=False)  # what the planner was shown, for the record
    _as_of: float = field(default=math.inf, repr=False)  # a shadow decision recalls nothing from after this

    def charge(
        self, input_tokens: int = 0, output_tokens: int = 0, cost: float | None = None, role: Role = "planning"
    ) -> None:
        """Record a model call. `cost` is None where the model's price is not known."""
        tokens = input_tokens + output_tokens
        if min(input_tokens, output_tokens, cost or 0) < 0:
            raise ValueError("A charge cannot be negative.")
        amounts: dict[str, float] = {"model_calls": 1, "input_tokens": input_tokens, "output_tokens": output_tokens}
        if role != "execution":
            amounts |= {"planning_tokens": tokens, **({"planning_cost": cost} if cost else {})}
            if self.planning_tokens_left is not None:
                self.planning_tokens_left -= tokens
        for name, amount in (amounts | ({"unpriced_tokens": tokens} if cost is None else {"cost": cost})).items():
            self.usage[name] = self.usage.get(name, 0) + amount
        if self.tokens_left is not None:
            self.tokens_left -= tokens
        if self.cost_left is not None:
            self.cost_left -= cost or 0


@dataclass(frozen=True)
class StepView:
    state: str
    tool: str | None
    arguments: dict[str, Any] | None  # as called, with any approver's edits
    result: Any
    error: str | None
    took_effect: bool = False  # a call of it changed something, and that has not been undone
    reused: bool = False  # it took an equal call's result, and made none of its own
    for_earlier_goal: bool = False  # the user has since replaced the goal that it was planned for
    in_doubt: bool = field(default=False, kw_only=True)  # a call of it may have changed something
    note: str | None = field(default=None, kw_only=True)  # what else a model should hear, such as an approver's edit
    items: "tuple[StepView, ...] | None" = field(default=None, kw_only=True)  # of a for_each that has not succeeded
    # For `agent`: the calls inside it, however deep, and the path and the error of the step at which it failed.
    _calls: "tuple[StepView, ...] | None" = field(default=None, kw_only=True, repr=False, compare=False)
    _failure: tuple[str, str] | None = field(default=None, kw_only=True, repr=False, compare=False)


@dataclass(frozen=True)
class ChatNews:
    """What has happened in a conversation, besides what came of the planner's last decision."""

    messages: tuple[UserMessage, ...]
    notes: tuple[str, ...]
    others: tuple[str, ...]  # steps: the application's own calls, and earlier ones that have moved on
    open_plans: tuple[str, ...]  # how each stands
    withheld: Literal["all", "files"] | None  # of the results that were new in a request that the provider refused
    awaits_a_repeat: bool  # a call of the agent's is made only if it asks again
    plan_outcome: dict[str, Any] | None = None  # of a plan in Python: what it returned, or where it stopped


@dataclass(frozen=True)
class Refusal:
    decision: Any
    diagnostics: tuple[Diagnostic, ...]


async def _no_model(*_: Any, **__: Any) -> str:
    raise ModelError("No model is set.", "Set one, as PROVIDER:NAME.", code="no_model")


@dataclass(frozen=True, kw_only=True)
class PlannerContext:
    """A copy of what the planner may know. Changing it changes nothing in the run."""

    goal: str
    tools: tuple[ToolSpec, ...]
    trigger: str = "start"
    scope: Literal["step", "rest", "plan"] = "plan"  # how much should change: try the narrowest first
    constraints: tuple[str, ...] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)
    facts: LazyField[tuple[str, ...]] = LazyField(())  # noqa: RUF009
    achieve: tuple[str, ...] = ()
    probed: tuple[str, ...] = ()  # predicates that the runtime will look up when a plan needs them
    plan: LazyField[Plan | None] = LazyField(None)  # noqa: RUF009
    steps: Mapping[str, StepView] = field(default_factory=dict)
    failed_actions: tuple[str, ...] = ()  # tools with side effects that failed, with nothing done in their place
    open_step: str | None = None
    run_goal: str = ""  # the user's goal, where `goal` is an open step's or a handoff's
    refusals: tuple[Refusal, ...] = ()
    answers: tuple[tuple[str, Any], ...] = ()
    notes: Any = None
    remaining: Mapping[str, float] = field(default_factory=dict)
    meter: Meter = field(default_factory=Meter)
    tenant: str = DEFAULT_TENANT
    now: float = 0  # when it was asked, as the journal has it
    output_schema: dict[str, Any] | None = None  # which the output must fit
    # For `agent`. With no history, it is asked to expand an open step at one go.
    _history: LazyField[tuple[dict[str, Any], ...] | None] = LazyField(None)  # noqa: RUF009
    _last: LastDecision | None = field(default=None, repr=False)
    _news: ChatNews | None = field(default=None, repr=False)  # only in a conversation
    _waivable: tuple[str, ...] = field(default=(), repr=False)  # tools whose approval an `allow` rule may waive
    # The runtime adds these on the way to the planner.
    relevant_tools: tuple[ToolSpec, ...] = ()  # those of `tools` that are worth a place in a prompt
    advice: tuple[str, ...] = ()  # the project's instructions, and lessons and plans from earlier runs
    _recalled: tuple[str, ...] = field(default=(), repr=False)  # `advice`, without the project's instructions
    _written: list[dict[str, Any]] = field(default_factory=list, repr=False)  # what this decision adds to the history
    _on_text: Callable[[str], None] | None = field(default=None, repr=False)  # gets a reply as it is written
    _result_size: int | None = field(default=None, repr=False)  # characters to show whole. None: as for a small model
    ask: Callable[..., Awaitable[str]] = field(default=_no_model, repr=False)  # (prompt, schema=None, role="planning")

    def _with(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, which would also build each field that has yet to be read."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """Why the last proposal was refused."""
        return self.refusals[-1].diagnostics if self.refusals else ()

    @property
    def failed_steps(self) -> list[str]:
        """The required steps that have failed, and are yet to be repaired."""
        steps = self.plan.steps if self.plan else []
        return [step.id for step in steps if self.steps[step.id].state == "failed" and not step.optional]


class Planner(Protocol):
    def next_step(
        self, context: PlannerContext
    ) -> Decision | Mapping[str, Any] | Awaitable[Decision | Mapping[str, Any]]: ...

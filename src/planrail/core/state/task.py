"""Tasks, and the plan that they come from."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from planrail.core.events import ArgumentsFixed, Json
from planrail.core.state.call import Call
from planrail.core.state.request import RequestState
from planrail.core.state.transitions import ENDED, TaskState

if TYPE_CHECKING:
    from planrail.tools.spec import ToolSpec

NO_LABELS: list[Any] = []  # shared, since labels are replaced and never added to
KeepOrRedo = Literal["keep", "redo"]


@dataclass(slots=True, eq=False)
class Task:
    """What is gated and recorded as one: a step, or one item of a step."""

    key: str
    step: str
    version: int  # of the plan that defined it, or last reset it
    generation: int = 0
    index: int | None = None
    state: TaskState = "pending"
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
    request: RequestState | None = None
    edits: Json | None = None
    unedited: Json | None = None  # its arguments before any edit or validator, once either has applied
    fixed: ArgumentsFixed | None = None
    once_answer: Json | None = None  # what a person said of another run's attempt under its `once` key
    on_change: KeepOrRedo | None = None  # for an equal call that was made on other versions
    shares_call: bool = False  # another step once took the same call's result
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
    stale_answer: KeepOrRedo | None = None  # what a person said of the calls that it made before then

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
        return [call for call in self.calls if call.is_in_effect and call.reusable and not call.intent.idempotent]


@dataclass(slots=True, eq=False)
class PlanState:
    version: int = 0  # 0 until a plan has been accepted
    header: Json = field(default_factory=dict)  # the document without its steps
    definitions: dict[str, Json] = field(default_factory=dict)  # the steps as written, by id
    warnings: list[Json] = field(default_factory=list)
    steps: dict[str, Task] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)  # steps and items
    whole_of: dict[str, str] = field(default_factory=dict)  # the open step that each part belongs to
    # So that policy can be asked without what a planner wrote:
    callers_declarations: Json = field(default_factory=dict)  # of inputs, in the plan that the run was started with
    callers_results: Json = field(default_factory=dict)  # of that plan's steps, where a revision has since reset them
    planners_declarations: dict[str, list[Any]] = field(default_factory=dict)  # by input: the labels on its author

    @property
    def undoes_on_failure(self) -> bool:
        return self.header.get("on_failure") == "compensate"

    def document(self) -> Json:
        return {**self.header, "steps": list(self.definitions.values())}

    def enclosing(self, id: str | None) -> list[str]:
        """A step, and the open steps that it is part of, innermost first."""
        chain = []
        while id is not None:
            chain.append(id)
            id = self.whole_of.get(id)
        return chain

    def is_current(self, call: Call) -> bool:
        """Whether the call is the latest of a task in this plan. A revision or an outside change leaves some behind."""
        return call.task.call is call and self.tasks.get(call.task.key) is call.task

    def waits_for(self, call: Call) -> bool:
        """Whether the call's outcome is still to decide its task's. That of a reopened call has been decided."""
        return self.is_current(call) and call.task.state not in ENDED

    def holders_of(self, call: Call) -> set[Task]:
        """The tasks of this plan whose result is the call's."""
        return {task for task in call.holders if task.call is call and self.tasks.get(task.key) is task}

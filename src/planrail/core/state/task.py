"""Tasks, and the plan that they come from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from planrail.core.events import ArgumentsFixed, Json
from planrail.core.state.call import Call
from planrail.core.state.request import RequestState
from planrail.core.state.transitions import ENDED, TaskState

if TYPE_CHECKING:
    from planrail.tools.spec import ToolSpec

NO_LABELS: list[Any] = []  # shared, since labels are replaced and never added to
KeepOrRedo = Literal["keep", "redo"]


class Reading(NamedTuple):
    """The version at which one of a conversation's calls read a resource."""

    version: str
    task: str
    can_redo: bool  # that call can safely be made again
    through: str | None = None  # the task that rested on it, and gave a precondition


@dataclass(slots=True, eq=False)
class Task:
    """What is gated and recorded as one: a step, one item of a step, or a call that a conversation is asked for.

    A step of a body is a step like any other, with a task for each time that the body runs.
    """

    key: str  # the step's id, with `[index]` after it for an item, and its scope's key and `/` before it in a body
    step: str  # that step's key
    version: int  # of the plan that defined it, or last reset it
    generation: int = 0  # rises with each reset, so that the new task has a new idempotency key
    index: int | None = None
    written_in: int = 0  # the version of the plan that first asked for this call; a retry or a reset keeps it
    item: Any = None  # of a round of `repeat`
    # In a body only:
    scope: "Task | None" = None  # the step or item whose body it is
    inner_path: str = ""
    definition: Json | None = None
    # Where it has a body:
    body: "dict[str, Task] | None" = None  # by id
    is_sub_plan: bool = False  # so its body sees nothing outside it
    earlier: "Task | None" = None  # what it replaces, after that went stale. Equal items keep the calls that they made
    is_reopened: bool = False  # it takes the place of a task that did not succeed
    # How it ended:
    state: TaskState = "pending"
    result: Any = None
    error: str | None = None
    note: str | None = None  # on how it succeeded
    failure: str | None = None  # the kind of error, such as "criteria" or "denied"
    raised: list[str] | None = None  # the class of its own exception or its call's, and the bases
    labels: list[Any] = field(default_factory=lambda: NO_LABELS)
    ended_in: int = 0  # the version of the plan at that time
    # Its attempts:
    call: Call | None = None  # the latest, or the one whose result it took
    attempts: int = 0
    retries: int = 0  # after a failure
    redone: int = 0  # after a lost race, or a call that turned out not to have happened
    first_started: float = 0
    not_before: float = 0
    shares_call: bool = False  # another step once took the same call's result
    # Its arguments:
    edits: Json | None = None  # by approvers
    unedited: Json | None = None  # before any edit or validator, once either has applied
    fixed: ArgumentsFixed | None = None  # after the tool's own types
    # What people have been asked, and have said:
    request: RequestState | None = None
    once_answer: Json | None = None  # of another run's attempt under its `once` key
    on_change: KeepOrRedo | None = None  # of an equal call that was made on other versions
    # In a conversation only:
    caller_key: str | None = None  # under which it was made, or else first asked for
    times_asked: int = 0  # the requests that it has had
    basis: dict[str, Reading] | None = None  # by resource
    # Steps only:
    items: list["Task"] | None = None
    item_keys: list[str] | None = None
    item_by_arguments: dict[str, str] | None = None  # by digest, where the tool's types changed them
    calls: list[Call] = field(default_factory=list)  # its own and all inside it, from before any reset too
    reads: dict[str, None] = field(default_factory=dict)  # an ordered set of versioned resources
    proposed: bool = False  # by a planner
    taint: list[Any] = field(
        default_factory=lambda: NO_LABELS
    )  # labels on what that planner had read, or on a round's item
    appended: bool = False  # by a tool_call decision
    went_stale: bool = False
    stale_answer: KeepOrRedo | None = None  # what a person said of the calls that it made before then

    @property
    def path(self) -> str:
        """Its step's place in the plan, which is the same for every item and round."""
        return self.inner_path or self.step

    @property
    def root(self) -> str:
        """The id of the plan's own step that it belongs to."""
        return self.step if self.scope is None else self.scope.root

    def inside(self) -> Iterator["Task"]:
        """Its items and the steps of its body, however deep."""
        for part in self.items or (self.body or {}).values():
            yield part
            if part.items or part.body:
                yield from part.inside()

    def units(self) -> list["Task"]:
        return [self] if self.items is None else self.items

    def is_optimistic(self, spec: "ToolSpec | None") -> bool:
        """After losing one race, a call takes the lock like any other.

        So does one that can be undone: writes that overlap have no order in which to undo them.
        """
        if spec is None or spec.on_conflict != "retry" or self.redone:
            return False
        return spec.idempotent and not (spec.has_side_effects and spec.can_undo)

    @property
    def took_effect(self) -> bool:
        """By a call of its own that has not been undone, and not by one whose result it was given."""
        return any(call.is_in_effect and call.task is self for call in self.calls)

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

    def step_of(self, task: Task) -> Task:
        return self.tasks[task.step]

    def definition_of(self, task: Task) -> Json:
        return task.definition or self.definitions[task.step]

    def source_of(self, task: Task) -> str | None:
        """Its place and text in the Python that the plan was compiled from, if it was."""
        holder, path, scope = self.header, task.path, task.scope
        while scope and not scope.is_sub_plan:
            scope = scope.scope
        if scope:
            holder, path = self.definition_of(scope)["plan"], path.removeprefix(f"{scope.path}/")
        line = holder.get("source_lines", {}).get(path)
        return f"{line['at']}: {line['text']}" if line else None

    def beside(self, task: Task) -> dict[str, Task]:
        """The steps of the body that it is in, or of the plan, by id."""
        return self.steps if task.scope is None else task.scope.body or {}

    def holding(self, task: Task) -> Iterator[Task]:
        """Its step, and then each item and step whose body that is in."""
        yield self.tasks[task.step]
        while scope := task.scope:
            if (task := scope).index is not None:
                yield task
            yield self.tasks[task.step]

    def goes_on_without(self, task: Task) -> bool:
        """Whether it is, or is inside, a step or item whose failure the plan has provided for."""
        definitions = map(self.definition_of, self.holding(task))
        return any(it.get("on_item_failure") == "continue" or it.get("handled") for it in definitions)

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

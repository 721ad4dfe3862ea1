"""What a name means to a task. A body sees the steps outside it, and a sub-plan sees only its own."""

import re
from collections import ChainMap
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from planrail.core.state import Task
from planrail.core.state.task import PlanState
from planrail.errors import ToolFailed, class_names
from planrail.plans.python.failures import Caught, Unsupported

_SEEN_AHEAD: ContextVar[tuple[Task, dict[str, Task]] | None] = ContextVar("seen_ahead", default=None)


@contextmanager
def seeing(item: Task, steps: dict[str, Task]) -> Iterator[None]:
    """Meanwhile, names in the item's body stand for these steps. The state is not changed."""
    token = _SEEN_AHEAD.set((item, steps))
    try:
        yield
    finally:
        _SEEN_AHEAD.reset(token)


def inside(task: Task) -> Task:
    """A stand-in for a step of the task's body, to see its names from there."""
    return Task("", "", 0, scope=task, definition={})


def steps_at(plan: PlanState, at: Task | None) -> Mapping[str, Task]:
    if at is None or at.scope is None:
        return plan.steps
    ahead = _SEEN_AHEAD.get()
    own = ahead[1] if ahead and ahead[0] is at.scope else at.scope.body or {}
    return own if at.scope.is_sub_plan else ChainMap(own, steps_at(plan, at.scope))  # type: ignore[arg-type]


def item_at(at: Task | None) -> Task | None:
    """The item or round that `${item}` stands for."""
    while at and at.index is None:
        at = None if at.scope and at.scope.is_sub_plan else at.scope
    return at


def sub_plan_at(at: Task | None) -> Task | None:
    """The task whose arguments `${inputs}` stands for, unless those are the run's."""
    scope = at.scope if at else None
    while scope and not scope.is_sub_plan:
        scope = scope.scope
    return scope


def lineage(task: Task) -> list[Task]:
    """A task and those whose bodies it is in, outermost first."""
    chain = [task]
    while scope := chain[-1].scope:
        chain.append(scope)
    return chain[::-1]


def places(task: Task) -> list[str]:
    """The plan as a whole, each task whose body it is in, and the task itself."""
    return ["", *(each.key for each in lineage(task))]


class States(Mapping[str, Any]):
    def __init__(self, steps: Mapping[str, Task], hidden: Container[str] = ()) -> None:
        self.steps, self.hidden = steps, hidden

    def __getitem__(self, id: str) -> Any:
        return self.steps[id].state

    def __iter__(self) -> Iterator[str]:
        return (id for id in self.steps if id in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Results(States):
    def __getitem__(self, id: str) -> Any:
        if self.steps[id].state != "succeeded" or id in self.hidden:
            raise KeyError(id)
        return self.steps[id].result


class Errors(States):
    """What `except` gets of each step that failed. Any other has None."""

    def __getitem__(self, id: str) -> Caught | None:
        if (task := self.steps[id]).state != "failed":
            return None
        task = next((it for it in reversed(list(task.inside())) if it.state == "failed" and it.raised), task)
        said = task.error or ""
        if task.raised:
            own = re.sub(rf"^{re.escape(task.raised[0])}(: |$| (?=\())", "", said)
            has_place = task.call is not None and task.call.outcome == "error"
            return Caught(task.raised, re.sub(r" ?\([^()]+\.py:\d+\)$", "", own) if has_place else own)
        if task.failure in ("invalid", "denied"):  # Python would have raised nothing here, so nothing catches it
            raise Unsupported(said)
        return Caught(class_names(TimeoutError if task.failure == "timeout" else ToolFailed), said)

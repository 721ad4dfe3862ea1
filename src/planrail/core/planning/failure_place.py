"""Finds the step, however deep, at which a plan stopped."""

from planrail.core.state import RunState, Task


def first_failure(state: RunState, task: Task) -> Task | None:
    """The innermost task whose failure made this one fail. None if it did not, or may."""
    if task.state != "failed" or state.plan.definition_of(task).get("optional"):
        return None
    parts = task.items or (task.body or {}).values()
    return next(filter(None, (first_failure(state, part) for part in parts)), task)

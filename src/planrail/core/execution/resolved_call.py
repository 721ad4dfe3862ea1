"""A call that is about to be made, with real values in place of its references."""

from dataclasses import dataclass
from typing import Any

from planrail.core.state import Task
from planrail.plans.facts import Fact, fill_placeholders
from planrail.policy.rules import Label
from planrail.tools.spec import ToolSpec


@dataclass(slots=True)
class ResolvedCall:
    task: Task
    spec: ToolSpec
    unedited: dict[str, Any]  # as the plan gives them
    requested: dict[str, Any]  # with an approver's edits
    arguments: dict[str, Any]  # as the tool and its hooks will get them
    digest: str
    labels: list[Label]
    reads: list[str]
    writes: list[str]
    needs: list[Fact]
    once: str | None

    @property
    def is_lasting(self) -> bool:
        """Whether making it twice would have its effect twice."""
        return self.spec.has_side_effects and not self.spec.idempotent

    @property
    def once_as_written(self) -> str | None:
        """Its key before the tool's types respelt it, if that is another. Older records are stored under it."""
        if not self.spec.once or self.requested is self.arguments:
            return None
        key: str = fill_placeholders(self.spec.once, self.requested)
        return None if key == self.once else key

    @property
    def optimistic(self) -> bool:
        return self.task.is_optimistic(self.spec)

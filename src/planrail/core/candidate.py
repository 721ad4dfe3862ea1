"""A call that is about to be made, with real values in place of its references."""

from dataclasses import dataclass
from typing import Any

from planrail.core.state import Task
from planrail.plans.facts import Fact
from planrail.plans.graph import Node
from planrail.policy.rules import Label
from planrail.tools.spec import ToolSpec


@dataclass(slots=True)
class Candidate:
    task: Task
    node: Node
    spec: ToolSpec
    arguments: dict[str, Any]
    digest: str
    labels: list[Label]
    reads: list[str]
    writes: list[str]
    needs: list[Fact]
    once: str | None

    @property
    def optimistic(self) -> bool:
        return self.task.is_optimistic(self.spec)

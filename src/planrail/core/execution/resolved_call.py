"""A call that is about to be made, with real values in place of its references."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from planrail.core.state import Task
from planrail.plans.facts import Fact, fill_placeholders
from planrail.policy.labels import Label
from planrail.tools.spec import ToolSpec


class Share(NamedTuple):
    """What a call adds to one limit's total."""

    series: str
    within: float | None
    amount: Decimal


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
    # The gate fills these in:
    shares: Sequence[Share] = ()
    waived: list[str] = field(default_factory=list)  # what a watch-only policy would have done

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

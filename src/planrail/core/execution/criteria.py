"""Success criteria, and other conditions that must hold of a result."""

from collections.abc import Iterable
from typing import Any

from planrail.plans.conditions import Condition, ConditionError


def first_unmet(criteria: Iterable[Condition], variables: dict[str, Any]) -> str | None:
    for condition in criteria:
        try:
            if not condition.holds(variables):
                return f"`{condition.text}` is false"
        except ConditionError as error:
            return f"`{condition.text}` cannot be evaluated: {error}"
    return None

"""What the steps of an item's body will come to, as far as that is known before the item's turn. Nothing is stored."""

from dataclasses import replace
from typing import Literal

from planrail.core import scopes
from planrail.core.execution.labels import argument_labels
from planrail.core.state import ENDED, Task
from planrail.core.turn import TurnContext
from planrail.plans.cel.functions import Work
from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.graph import Node
from planrail.plans.references import MissingValue, NoAlternative

Prospect = Literal["runs", "skipped", "fails", "not known"]


class LookAhead:
    """Evaluates the conditions and `compute` steps before one call. Other steps that will run are taken to succeed."""

    def __init__(self, turn: TurnContext, call: Task) -> None:
        assert call.scope
        self._turn = turn
        self.steps = dict(turn.state.plan.beside(call))  # with a stand-in for each whose end is known
        self._running: set[str] = set()  # they will run, and their results are not known
        self.item_fails = False
        with scopes.seeing(call.scope, self.steps):
            self.is_reached = self._is_reached(turn.node_of(call))

    def _is_reached(self, call: Node) -> bool:
        body = self._turn.graph.holding(call)
        for node in body.order[: call.rank]:
            if self.steps[node.id].state not in ENDED and body.precedes(node, call):
                prospect = self._of(node)
                if prospect == "fails" and not node.step.optional:
                    self.item_fails = True
                    return False
        return self._start_of(call) == "runs" and all(map(self._has_ended, call.sources))

    def _of(self, node: Node) -> Prospect:
        step, prospect = self.steps[node.id], self._start_of(node)
        if prospect == "skipped":
            self.steps[node.id] = replace(step, state="skipped")
        elif prospect == "runs" and node.expression and not (node.loops or node.criteria):
            return self._compute(node.id, node.expression)
        elif prospect == "runs":
            self._running.add(node.id)
        return prospect

    def _start_of(self, node: Node) -> Prospect:
        if any(self._has_ended(id) and self.steps[id].state != "succeeded" for id in node.needs):
            return "skipped"
        if not all(self._has_ended(id) or id in self._running for id in node.needs):
            return "not known"
        if node.when is None:
            return "runs"
        if not self._can_evaluate(node.when):
            return "not known"
        try:
            return "runs" if node.when.holds(self._turn.variables(self.steps[node.id])) else "skipped"
        except (ConditionError, MissingValue, NoAlternative):
            return "fails"

    def _compute(self, id: str, expression: Condition) -> Prospect:
        if not self._can_evaluate(expression):
            self._running.add(id)
            return "runs"
        turn, step, work = self._turn, self.steps[id], Work()
        try:
            value = expression.json(turn.variables(step), work)
        except (ConditionError, MissingValue, NoAlternative):
            return "fails"
        finally:
            turn.computed += work.spent
        self.steps[id] = replace(step, state="succeeded", result=value, labels=argument_labels(turn, step))
        return "runs"

    def _can_evaluate(self, expression: Condition) -> bool:
        named = (id for variable in ("steps", "states", "errors") for id in expression.names(variable) or ())
        return not expression.uses("now") and all(map(self._has_ended, named))

    def _has_ended(self, id: str) -> bool:
        """A step outside the body has."""
        return id not in self.steps or self.steps[id].state in ENDED

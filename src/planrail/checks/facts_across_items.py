"""Finds where one item's run of a body takes away a fact that another item's needs."""

from collections import defaultdict

from planrail.checks.situation import ExpectedCall, Level
from planrail.plans.facts import Fact
from planrail.plans.graph import Node


class FactsAcrossItems:
    def __init__(self, calls: list[ExpectedCall]) -> None:
        # A step's first two calls are enough: one of them is another item's, and none is earlier.
        self._makers: dict[Fact, dict[Node, list[ExpectedCall]]] = defaultdict(lambda: defaultdict(list))
        for call in calls:
            for fact in call.spec.makes(call.arguments) if call.inside and call.spec.effects else ():
                if fact.is_known and len(first := self._makers[fact][call.node]) < 2:
                    first.append(call)

    def problem(self, fact: Fact, call: ExpectedCall) -> tuple[str, str] | None:
        """Returns what is wrong and how to fix it, or None."""
        for deleter in (it for calls in self._makers.get(fact.negated(), {}).values() for it in calls):
            if (loop := _loop_in_which_it_may_come_first(deleter, call)) is None:
                continue
            found = f'"{deleter.node.path}" undoes it for the other items'
            if not any(maker.path.startswith(f"{loop.path}/") for maker in self._makers.get(fact, ())):
                return found, f'Move "{deleter.node.id}" out of the body, to after "{loop.id}".'
            if not loop.is_sequential:
                return found, f'Add max_parallel: 1 to "{loop.id}".'
        return None


def _loop_in_which_it_may_come_first(other: ExpectedCall, call: ExpectedCall) -> Node | None:
    for theirs, ours in zip(other.inside, call.inside, strict=False):
        if theirs.node is not ours.node:
            return None
        if theirs.item != ours.item or ours.item == "*":
            return None if _is_later(theirs, ours) else ours.node
    return None


def _is_later(theirs: Level, ours: Level) -> bool:
    return ours.node.is_sequential and type(theirs.item) is int and type(ours.item) is int and theirs.item > ours.item

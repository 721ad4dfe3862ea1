"""Items in slots, at the least cost."""

from collections.abc import Iterator
from typing import Any

from planrail.solvers.constraints.format import Assignment, Item, Slot
from planrail.solvers.constraints.rules import Answer, Rule
from planrail.text import listed


class Variables:
    def __init__(self, model: Any, problem: Assignment) -> None:
        self.model = model
        self.present = {item.id: model.new_bool_var("") for item in problem.items}
        self.put = {item.id: {slot: model.new_bool_var("") for slot in problem.slots} for item in problem.items}
        for id, choices in self.put.items():
            model.add(sum(choices.values()) == self.present[id])
        self.cost = sum(price * self.put[item.id][slot] for item in problem.items for slot, price in item.costs.items())

    def answer(self, solver: Any) -> dict[str, Any]:
        return {id: slot for id, choices in self.put.items() for slot, is_in in choices.items() if solver.value(is_in)}


def cost(problem: Assignment, answer: Answer) -> int:
    return sum(item.costs.get(answer[item.id], 0) for item in problem.items if item.id in answer)


def rules(problem: Assignment) -> Iterator[Rule]:
    yield from (_allowed(item, problem) for item in problem.items if item.allowed is not None)
    for name, slot in problem.slots.items():
        yield from _loads(name, slot, problem.items)
    yield from (_apart(list(dict.fromkeys(group)), problem) for group in problem.apart)
    yield from (_together(group, problem) for group in problem.together)


def _allowed(item: Item, problem: Assignment) -> Rule:
    barred = [slot for slot in problem.slots if slot not in (item.allowed or ())]
    return Rule(
        f"{item.id} may go only in: {listed(item.allowed or ['none'], 50)}",
        lambda a: a.get(item.id) not in barred,
        lambda v: v.model.add_bool_and([~v.put[item.id][slot] for slot in barred]),
    )


def _loads(name: str, slot: Slot, items: list[Item]) -> Iterator[Rule]:
    def load(a: Answer) -> int:
        return sum(item.size for item in items if a.get(item.id) == name)

    def total(v: Any) -> Any:
        return sum(item.size * v.put[item.id][name] for item in items)

    most, least = slot.capacity, slot.at_least
    if most is not None:
        yield Rule(f"{name} holds at most {most}", lambda a: load(a) <= most, lambda v: v.model.add(total(v) <= most))
    if least:
        yield Rule(
            f"{name} holds at least {least}", lambda a: load(a) >= least, lambda v: v.model.add(total(v) >= least)
        )


def _apart(ids: list[str], problem: Assignment) -> Rule:
    return Rule(
        f"no two of {listed(ids, 50)} share a slot",
        lambda a: len({a[id] for id in ids if id in a}) == sum(id in a for id in ids),
        lambda v: [v.model.add_at_most_one(v.put[id][slot] for id in ids) for slot in problem.slots],
    )


def _together(ids: list[str], problem: Assignment) -> Rule:
    return Rule(
        f"{listed(ids, 50)} share a slot",
        lambda a: len({a.get(id) for id in ids}) <= 1,
        lambda v: [v.model.add(v.put[id][slot] == v.put[ids[0]][slot]) for id in ids for slot in problem.slots],
    )

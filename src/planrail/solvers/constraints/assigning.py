"""Items in slots, at the least cost."""

from collections.abc import Iterator
from typing import Any

from planrail.solvers.constraints.format import Assignment, Item, Slot
from planrail.solvers.constraints.rules import Constraint, SolverAnswer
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


def cost(problem: Assignment, answer: SolverAnswer) -> int:
    return sum(item.costs.get(answer[item.id], 0) for item in problem.items if item.id in answer)


def rules(problem: Assignment) -> Iterator[Constraint]:
    yield from (_allowed(item, problem) for item in problem.items if item.allowed is not None)
    for name, slot in problem.slots.items():
        yield from _loads(name, slot, problem.items)
    yield from (_apart(list(dict.fromkeys(group)), problem) for group in problem.apart)
    yield from (_together(group, problem) for group in problem.together)


def _allowed(item: Item, problem: Assignment) -> Constraint:
    barred = [slot for slot in problem.slots if slot not in (item.allowed or ())]
    return Constraint(
        f"{item.id} may go only in: {listed(item.allowed or ['none'], 50)}",
        lambda answer: answer.get(item.id) not in barred,
        lambda variables: variables.model.add_bool_and([~variables.put[item.id][slot] for slot in barred]),
    )


def _loads(name: str, slot: Slot, items: list[Item]) -> Iterator[Constraint]:
    def load(answer: SolverAnswer) -> int:
        return sum(item.size for item in items if answer.get(item.id) == name)

    def total(variables: Any) -> Any:
        return sum(item.size * variables.put[item.id][name] for item in items)

    most = slot.capacity
    least = slot.at_least
    if most is not None:
        yield Constraint(
            f"{name} holds at most {most}",
            lambda answer: load(answer) <= most,
            lambda variables: variables.model.add(total(variables) <= most),
        )
    if least:
        yield Constraint(
            f"{name} holds at least {least}",
            lambda answer: load(answer) >= least,
            lambda variables: variables.model.add(total(variables) >= least),
        )


def _apart(ids: list[str], problem: Assignment) -> Constraint:
    return Constraint(
        f"no two of {listed(ids, 50)} share a slot",
        lambda answer: len({answer[id] for id in ids if id in answer}) == sum(id in answer for id in ids),
        lambda variables: [
            variables.model.add_at_most_one(variables.put[id][slot] for id in ids) for slot in problem.slots
        ],
    )


def _together(ids: list[str], problem: Assignment) -> Constraint:
    return Constraint(
        f"{listed(ids, 50)} share a slot",
        lambda answer: len({answer.get(id) for id in ids}) <= 1,
        lambda variables: [
            variables.model.add(variables.put[id][slot] == variables.put[ids[0]][slot])
            for id in ids
            for slot in problem.slots
        ],
    )

"""Tasks in time, on shared resources. The last one ends as early as it can."""

from collections.abc import Iterator
from typing import Any

from planrail.solvers.constraints.format import Job, Resource, Schedule
from planrail.solvers.constraints.rules import Constraint, SolverAnswer, starts_of, within
from planrail.text import listed


class Variables:
    def __init__(self, model: Any, problem: Schedule) -> None:
        tasks = problem.tasks
        self.model = model
        spans = [*(s for t in tasks for s in t.windows), *(s for r in problem.resources.values() for s in r.busy)]
        horizon = max((last for _, last in spans), default=0) + sum(task.duration for task in tasks)
        self.present = {task.id: model.new_bool_var("") for task in tasks}
        self.start = {task.id: model.new_int_var(0, horizon, "") for task in tasks}
        self.interval = {
            t.id: model.new_optional_fixed_size_interval_var(self.start[t.id], t.duration, self.present[t.id], "")
            for t in tasks
        }
        self.cost = model.new_int_var(0, 2 * horizon, "")
        for task in tasks:
            model.add(self.cost >= self.start[task.id] + task.duration).only_enforce_if(self.present[task.id])

    def answer(self, solver: Any) -> dict[str, Any]:
        return starts_of(self, solver)


def cost(problem: Schedule, answer: SolverAnswer) -> int:
    return max((answer[task.id] + task.duration for task in problem.tasks if task.id in answer), default=0)


def rules(problem: Schedule) -> Iterator[Constraint]:
    by_id = {task.id: task for task in problem.tasks}
    yield from (within(task) for task in problem.tasks if task.windows)
    yield from (_follows(task, by_id[id]) for task in problem.tasks for id in task.after)
    for name, resource in problem.resources.items():
        if users := [task for task in problem.tasks if task.uses.get(name) and task.duration]:
            yield _capacity(name, resource, users)
            yield from (_busy(name, first, last, users) for first, last in resource.busy if first < last)
    if (deadline := problem.deadline) is not None:
        text = f"everything ends by {deadline}"
        yield Constraint(
            text,
            lambda answer: cost(problem, answer) <= deadline,
            lambda variables: variables.model.add(variables.cost <= deadline),
        )


def _follows(entry: Job, earlier: Job) -> Constraint:
    def post(variables: Any) -> None:
        variables.model.add_implication(variables.present[entry.id], variables.present[earlier.id])
        variables.model.add(
            variables.start[entry.id] >= variables.start[earlier.id] + earlier.duration
        ).only_enforce_if(variables.present[entry.id])

    return Constraint(
        f"{entry.id} comes after {earlier.id}, which takes {earlier.duration}",
        lambda answer: (
            entry.id not in answer
            or (earlier.id in answer and answer[entry.id] >= answer[earlier.id] + earlier.duration)
        ),
        post,
    )


def _capacity(name: str, resource: Resource, users: list[Job]) -> Constraint:
    def holds(answer: SolverAnswer) -> bool:
        placed = [
            (answer[task.id], answer[task.id] + task.duration, task.uses[name]) for task in users if task.id in answer
        ]
        return all(
            sum(n for first, last, n in placed if first <= now < last) <= resource.capacity for now, *_ in placed
        )

    def post(variables: Any) -> None:
        variables.model.add_cumulative(
            [variables.interval[t.id] for t in users], [t.uses[name] for t in users], resource.capacity
        )

    shares = listed((f"{task.id} uses {task.uses[name]} for {task.duration}" for task in users), 50)
    return Constraint(f"{name} has room for {resource.capacity} at once ({shares})", holds, post)


def _busy(name: str, first: int, last: int, users: list[Job]) -> Constraint:
    def post(variables: Any) -> None:
        taken = variables.model.new_fixed_size_interval_var(first, last - first, "")
        for task in users:
            variables.model.add_no_overlap([taken, variables.interval[task.id]])

    return Constraint(
        f"{name} is busy from {first} to {last}",
        lambda answer: all(
            t.id not in answer or answer[t.id] >= last or answer[t.id] + t.duration <= first for t in users
        ),
        post,
    )

"""Tasks in time, on shared resources. The last one ends as early as it can."""

from collections.abc import Iterator
from typing import Any

from planrail.solvers.constraints.format import Job, Resource, Schedule
from planrail.solvers.constraints.rules import Answer, Rule, starts_of, within
from planrail.text import listed


class Variables:
    def __init__(self, model: Any, problem: Schedule) -> None:
        tasks, self.model = problem.tasks, model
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


def cost(problem: Schedule, answer: Answer) -> int:
    return max((answer[task.id] + task.duration for task in problem.tasks if task.id in answer), default=0)


def rules(problem: Schedule) -> Iterator[Rule]:
    by_id = {task.id: task for task in problem.tasks}
    yield from (within(task) for task in problem.tasks if task.windows)
    yield from (_follows(task, by_id[id]) for task in problem.tasks for id in task.after)
    for name, resource in problem.resources.items():
        if users := [task for task in problem.tasks if task.uses.get(name) and task.duration]:
            yield _capacity(name, resource, users)
            yield from (_busy(name, first, last, users) for first, last in resource.busy if first < last)
    if (deadline := problem.deadline) is not None:
        text = f"everything ends by {deadline}"
        yield Rule(text, lambda a: cost(problem, a) <= deadline, lambda v: v.model.add(v.cost <= deadline))


def _follows(entry: Job, earlier: Job) -> Rule:
    def post(v: Any) -> None:
        v.model.add_implication(v.present[entry.id], v.present[earlier.id])
        v.model.add(v.start[entry.id] >= v.start[earlier.id] + earlier.duration).only_enforce_if(v.present[entry.id])

    return Rule(
        f"{entry.id} comes after {earlier.id}, which takes {earlier.duration}",
        lambda a: entry.id not in a or (earlier.id in a and a[entry.id] >= a[earlier.id] + earlier.duration),
        post,
    )


def _capacity(name: str, resource: Resource, users: list[Job]) -> Rule:
    def holds(a: Answer) -> bool:
        placed = [(a[task.id], a[task.id] + task.duration, task.uses[name]) for task in users if task.id in a]
        return all(
            sum(n for first, last, n in placed if first <= now < last) <= resource.capacity for now, *_ in placed
        )

    def post(v: Any) -> None:
        v.model.add_cumulative([v.interval[t.id] for t in users], [t.uses[name] for t in users], resource.capacity)

    shares = listed((f"{task.id} uses {task.uses[name]} for {task.duration}" for task in users), 50)
    return Rule(f"{name} has room for {resource.capacity} at once ({shares})", holds, post)


def _busy(name: str, first: int, last: int, users: list[Job]) -> Rule:
    def post(v: Any) -> None:
        taken = v.model.new_fixed_size_interval_var(first, last - first, "")
        for task in users:
            v.model.add_no_overlap([taken, v.interval[task.id]])

    return Rule(
        f"{name} is busy from {first} to {last}",
        lambda a: all(t.id not in a or a[t.id] >= last or a[t.id] + t.duration <= first for t in users),
        post,
    )

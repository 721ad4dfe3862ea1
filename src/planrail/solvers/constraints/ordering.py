"""Turns times into an order of steps, since the runtime starts a step when others have ended, not by the clock."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from planrail.checks.plan import PlanSource
from planrail.core.planner_api import as_document
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.plans.document import Plan, read_plan
from planrail.plans.graph import Graph, Node
from planrail.solvers.constraints.format import Schedule, read_problem
from planrail.solvers.constraints.rules import SolverAnswer
from planrail.solvers.constraints.solving import solve_constraints
from planrail.solvers.outcome import DEFAULT_SECONDS, Status
from planrail.text import suggest
from planrail.tools.catalog import Catalog, Entry


def handovers(problem: Schedule, starts: SolverAnswer) -> dict[str, list[str]]:
    """Maps each task to those whose units of a resource it takes over.

    If it waits for those, the resource's limit holds however long the tasks take.
    """
    waits: dict[str, list[str]] = {id: [] for id in starts}
    placed = sorted((task for task in problem.tasks if task.id in starts), key=lambda task: starts[task.id])
    for name, resource in problem.resources.items():
        held: list[tuple[int, str | None, int]] = [(0, None, resource.capacity)]  # until when, by whom, how many
        for task in (task for task in placed if task.uses.get(name) and task.duration):
            wanted = task.uses[name]
            rest = []
            # Best from a task that it waits for anyway, and otherwise from whichever ended first.
            for until, holder, units in sorted(held, key=lambda unit: (unit[1] not in task.after, unit[0])):
                taken = min(wanted, units) if until <= starts[task.id] else 0
                wanted -= taken
                if taken and holder and holder not in waits[task.id]:
                    waits[task.id].append(holder)
                if units > taken:
                    rest.append((until, holder, units - taken))
            held = [*rest, (starts[task.id] + task.duration, task.id, task.uses[name])]
    return waits


@dataclass(frozen=True)
class Timetable:
    """A scheduled plan, with an `after` wherever a limit needs one. Times are estimated seconds from the start."""

    status: Status
    plan: Plan | None = None
    starts: Mapping[str, int] | None = None
    seconds: int | None = None
    conflict: list[str] | None = None


def schedule_plan(
    plan: PlanSource,
    tools: Catalog | Iterable[Entry],
    *,
    limits: Mapping[str, int],
    deadline: int | None = None,
    seconds: float = DEFAULT_SECONDS,
) -> Timetable:
    """Orders a plan's steps so that it ends soonest within `limits`.

    `limits` gives the most calls at once, by a tool's name or a pattern. A tool's `duration` is rounded up.
    """
    specs = Catalog(tools).specs
    graph = Graph(
        validated(Plan, read_plan(plan) if isinstance(plan, str | os.PathLike) else as_document(plan), "The plan")
    )
    if graph.faults or len(graph.order) < len(graph.plan.steps) or not graph.order:
        raise InputError("Only a valid plan with steps can be scheduled.", "See what `planrail check` says of it.")
    for pattern in limits:
        if not any(fnmatchcase(name, pattern) for name in specs):
            raise InputError(f'There is a limit on "{pattern}", but no tool matches.', suggest(pattern, specs))

    def task(node: Node) -> dict[str, Any]:
        if (spec := specs.get(node.step.tool or "")) is None or node.loops:
            hint = "Only single calls of loaded tools can be scheduled: no other kind of step, and no loop."
            raise InputError(f'How long step "{node.id}" takes is not known.', hint)
        uses = [pattern for pattern in limits if fnmatchcase(spec.name, pattern)]
        return {"id": node.id, "duration": max(math.ceil(spec.duration), 1), "after": list(node.follows), "uses": uses}

    resources = {pattern: {"capacity": most} for pattern, most in limits.items()}
    tasks = list(map(task, graph.order))
    problem = read_problem({"kind": "schedule", "tasks": tasks, "resources": resources, "deadline": deadline})
    assert isinstance(problem, Schedule)
    solution = solve_constraints(problem, seconds=seconds)
    found = Timetable(solution.status, seconds=solution.cost, conflict=solution.conflict)
    if solution.cost is None:
        return found
    waits = handovers(problem, solution.answer)
    steps = []
    for node in graph.nodes.values():
        more = [id for id in waits[node.id] if not graph.precedes(graph.nodes[id], node)]
        steps.append(node.step.model_copy(update={"after": [*node.step.after, *more]}))
    starts = {id: int(start) for id, start in solution.answer.items()}
    return replace(found, plan=graph.plan.model_copy(update={"steps": steps}), starts=starts)

"""Puts a problem and its solution into words, by code, so that a person can compare them with what was asked."""

from planrail.solvers.constraints.format import Assignment, ConstraintProblem, Routing
from planrail.solvers.constraints.rules import presence
from planrail.solvers.constraints.solving import Solution, rules_of
from planrail.text import call_text, listed

_COSTS = {"schedule": "time at which all has ended", "assignment": "cost", "routing": "travel"}


def read_back(problem: ConstraintProblem) -> list[str]:
    lines = []
    for entry in problem.entries:
        about = [f"{name} {getattr(entry, name)}" for name in ("place", "duration", "size") if getattr(entry, name, 0)]
        about += [f"costs {price} in {slot}" for slot, price in getattr(entry, "costs", {}).items()]
        if entry.optional:
            about.append(f"optional, worth {entry.value}")
        if entry.call:
            about.append(f"calls {call_text(entry.call.tool, entry.call.arguments)}")
        lines.append(f"{entry.id}: {', '.join(about)}" if about else entry.id)
    if isinstance(problem, Routing):
        lines.append(f"from {problem.start or 'any stop'} at {problem.start_time}, to {problem.end or 'any stop'}")
        lines += [
            f"travel from {origin}: {listed((f'{place} {time}' for place, time in onward.items()), 50)}"
            for origin, onward in problem.travel.items()
        ]
    lines += [rule.text for rule in rules_of(problem)[len(list(presence(problem.entries))) :]]
    return [*lines, f"the least {_COSTS[problem.kind]} is sought"]


def told(problem: ConstraintProblem, solution: Solution) -> list[str]:
    if solution.status == "unknown":
        return ["Time ran out before any answer was found, which proves nothing."]
    if solution.status == "unsolvable":
        return ["These cannot all hold:", *(f"- {text}" for text in solution.conflict)]
    if isinstance(problem, Assignment):
        lines = [f"{id}: {slot}" for id, slot in solution.answer.items()]
    else:
        durations = {entry.id: entry.duration for entry in problem.entries}
        lines = [f"{id}: {start} to {int(start) + durations[id]}" for id, start in solution.answer.items()]
    if solution.left_out:
        lines.append(f"left out: {listed(solution.left_out, 50)}")
    return [*lines, f"{_COSTS[problem.kind]}: {solution.cost}"]

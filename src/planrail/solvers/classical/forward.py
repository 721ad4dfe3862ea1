"""The built-in engine: A* with h_max for a best plan, and greedy best-first search with h_FF for any plan."""

import heapq
import itertools
import time

from planrail.solvers.classical.relaxation import Relaxation
from planrail.solvers.classical.task import Action, StripsTask
from planrail.solvers.outcome import OutOfTime, Status

MAX_STATES = 1_000_000  # for memory's sake


def search(
    task: StripsTask, optimal: bool, deadline: float, most_states: int = MAX_STATES
) -> tuple[Status, list[Action]]:
    try:
        relaxation = Relaxation(task, deadline)
    except OutOfTime:
        return "unknown", []
    order = itertools.count()
    estimate = relaxation.h_max if optimal else relaxation.h_ff
    reached: dict[int, tuple[int, int, Action | None]] = {task.start: (0, 0, None)}  # cost, parent, last action
    queue = [(0, 0, next(order), 0, task.start)]
    while queue:
        *_, cost, state = heapq.heappop(queue)
        if cost > reached[state][0]:
            continue
        if task.is_goal(state):
            return "optimal" if optimal else "feasible", _path(reached, state)
        if time.monotonic() > deadline:
            return "unknown", []
        for action in task.applicable(state):
            child = action.applied(state)
            so_far = cost + action.cost
            if child in reached and not (optimal and so_far < reached[child][0]):
                continue
            if len(reached) >= most_states or time.monotonic() > deadline:
                return "unknown", []
            reached[child] = (so_far, state, action)
            if (ahead := estimate(child)) is not None:
                rank = (so_far + ahead, ahead) if optimal else (ahead, so_far)
                heapq.heappush(queue, (*rank, next(order), so_far, child))
    return "unsolvable", []


def _path(reached: dict[int, tuple[int, int, Action | None]], state: int) -> list[Action]:
    steps = []
    while action := reached[state][2]:
        steps.append(action)
        state = reached[state][1]
    return steps[::-1]

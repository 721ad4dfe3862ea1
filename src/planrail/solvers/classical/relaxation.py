"""Heuristics from the relaxed planning graph, in which nothing is ever undone. None: the goal is out of reach."""

import heapq

from planrail.solvers.classical.task import StripsTask, bits
from planrail.solvers.outcome import until


class Relaxation:
    def __init__(self, task: StripsTask, deadline: float) -> None:
        self._goals = set(bits(task.goal))
        self._needs = [list(bits(action.needs)) for action in until(deadline, task.actions)]
        self._adds = [list(bits(action.adds)) for action in until(deadline, task.actions)]
        self._counts = [len(needs) for needs in self._needs]
        self._costs = [action.cost for action in task.actions]
        self._units = [1] * len(task.actions)
        self._free = [number for number, needs in enumerate(self._needs) if not needs]
        self._users: list[list[int]] = [[] for _ in task.propositions]
        for number, needs in enumerate(self._needs):
            for proposition in needs:
                self._users[proposition].append(number)

    def h_max(self, state: int) -> int | None:
        """Returns the cost of the costliest goal. It never overestimates, as A* requires."""
        found = self._explore(state, self._costs)
        return found[0] if found else None

    def h_ff(self, state: int) -> int | None:
        """Counts the steps in a relaxed plan: a better guide than h_max, but no lower bound."""
        if not (found := self._explore(state, self._units)):
            return None
        chosen: set[int] = set()
        wanted = list(self._goals)
        for proposition in wanted:
            if (action := found[1][proposition]) >= 0 and action not in chosen:
                chosen.add(action)
                wanted += self._needs[action]
        return len(chosen)

    def _explore(self, state: int, costs: list[int]) -> tuple[int, dict[int, int]] | None:
        """Returns the level at which the last goal appears, and each proposition's first achiever (-1: the state)."""
        queue = [(0, -1, proposition) for proposition in bits(state)]
        queue += [(costs[action], action, given) for action in self._free for given in self._adds[action]]
        heapq.heapify(queue)
        lacking = self._counts.copy()
        achievers: dict[int, int] = {}
        goals_left = len(self._goals)
        level = 0
        while goals_left and queue:
            level, achiever, proposition = heapq.heappop(queue)
            if proposition in achievers:
                continue
            achievers[proposition] = achiever
            if proposition in self._goals:
                goals_left -= 1
            for action in self._users[proposition]:
                lacking[action] -= 1
                if not lacking[action]:
                    for given in self._adds[action]:
                        if given not in achievers:
                            heapq.heappush(queue, (level + costs[action], action, given))
        return None if goals_left else (level, achievers)

"""Heuristics from the relaxed planning graph, in which nothing is ever undone. None: the goal is out of reach."""

import heapq

from planrail.solvers.classical.task import Task, bits


class Relaxation:
    def __init__(self, task: Task) -> None:
        self._goals = set(bits(task.goal))
        self._needs = [list(bits(action.needs)) for action in task.actions]
        self._adds = [list(bits(action.adds)) for action in task.actions]
        self._counts = [len(needs) for needs in self._needs]
        self._costs, self._units = [action.cost for action in task.actions], [1] * len(task.actions)
        self._free = [number for number, needs in enumerate(self._needs) if not needs]
        self._users: list[list[int]] = [[] for _ in task.propositions]
        for number, needs in enumerate(self._needs):
            for proposition in needs:
                self._users[proposition].append(number)

    def h_max(self, state: int) -> int | None:
        """The cost of the dearest goal. It never overestimates, as A* requires."""
        found = self._explore(state, self._costs)
        return found[0] if found else None

    def h_ff(self, state: int) -> int | None:
        """The steps in a relaxed plan: a better guide, but no bound."""
        if not (found := self._explore(state, self._units)):
            return None
        chosen, wanted = set[int](), list(self._goals)
        for proposition in wanted:
            if (action := found[1][proposition]) >= 0 and action not in chosen:
                chosen.add(action)
                wanted += self._needs[action]
        return len(chosen)

    def _explore(self, state: int, costs: list[int]) -> tuple[int, dict[int, int]] | None:
        """The level at which the last goal appears, and the action that first gave each proposition (-1: the state)."""
        queue = [(0, -1, proposition) for proposition in bits(state)]
        queue += [(costs[action], action, given) for action in self._free for given in self._adds[action]]
        heapq.heapify(queue)
        lacking, givers, goals_left, level = self._counts.copy(), dict[int, int](), len(self._goals), 0
        while goals_left and queue:
            level, giver, proposition = heapq.heappop(queue)
            if proposition in givers:
                continue
            givers[proposition] = giver
            goals_left -= proposition in self._goals
            for action in self._users[proposition]:
                lacking[action] -= 1
                if not lacking[action]:
                    for given in self._adds[action]:
                        if given not in givers:
                            heapq.heappush(queue, (level + costs[action], action, given))
        return None if goals_left else (level, givers)

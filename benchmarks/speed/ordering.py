"""What critical-path order gains over first-come order, on random graphs in simulated time."""

import heapq
import random
import statistics
from collections import deque

from planrail import tool
from planrail.core import events as e
from planrail.core.machine import StateMachine

DURATIONS = (1, 2, 3, 5, 8, 13, 21, 34)
SPECS = [tool(lambda: None, name=f"t{d}", risk="low", duration=d).spec.to_dict() for d in DURATIONS]
GRAPHS, STEPS = 200, 60


def random_graph(chance: random.Random) -> tuple[list[int], list[list[int]]]:
    estimates = [chance.choice(DURATIONS) for _ in range(STEPS)]
    return estimates, [chance.sample(range(n), min(n, chance.randint(0, 2))) for n in range(STEPS)]


def by_planrail(estimates, parents, real, slots) -> float:
    """The real core decides what starts."""
    steps = [{"id": n, "tool": f"t{estimates[n]}", "depends_on": parents[n]} for n in range(STEPS)]
    machine, running, now = StateMachine(), [], 0.0
    started = e.RunStarted("run", "", {"name": "bench"}, {"steps": steps})
    observed = [started, e.Resumed({"tools": SPECS, "budget": {"max_parallel": slots}})]
    while True:
        for command in machine.handle(observed, now)[1]:
            heapq.heappush(running, (now + real[int(command.call.task.key)], command.call.id))
        if not running:
            assert machine.state.ended.state == "succeeded"
            return now
        now, call = heapq.heappop(running)
        observed = [e.CallEnded(call, "returned")]


def first_come(parents, real, slots) -> float:
    waiting = [set(before) for before in parents]
    ready, running, now = deque(n for n in range(STEPS) if not parents[n]), [], 0.0
    while ready or running:
        while ready and len(running) < slots:
            heapq.heappush(running, (now + real[ready[0]], ready.popleft()))
        now, ended = heapq.heappop(running)
        for n in (n for n in range(STEPS) if ended in waiting[n]):
            waiting[n].remove(ended)
            ready += [] if waiting[n] else [n]
    return now


def lower_bound(parents, real, slots) -> float:
    ends = []
    for n in range(STEPS):
        ends.append(real[n] + max((ends[parent] for parent in parents[n]), default=0))
    return max(max(ends), sum(real) / slots)


def excess(slots: int) -> dict[str, float]:
    """The mean time over the lower bound, as a share of it."""
    chance, found = random.Random(slots), {"first come": [], "exact estimates": [], "rough estimates": []}
    for _ in range(GRAPHS):
        estimates, parents = random_graph(chance)
        rough = [estimate * 2 ** chance.uniform(-1, 1) for estimate in estimates]
        bound = lower_bound(parents, estimates, slots)
        found["first come"].append(first_come(parents, estimates, slots) / bound)
        found["exact estimates"].append(by_planrail(estimates, parents, estimates, slots) / bound)
        found["rough estimates"].append(
            by_planrail(estimates, parents, rough, slots) / lower_bound(parents, rough, slots)
        )
    return {name: statistics.mean(ratios) - 1 for name, ratios in found.items()}

"""The Game of 24: replays GPT-4's recorded trees through our beam, and compares the searches at an equal budget.

python benchmarks/game24.py FOLDER
"""

import asyncio
import itertools
import random
import sys
from fractions import Fraction
from functools import cache, partial
from pathlib import Path

from planrail.evaluation import intervals
from planrail.evaluation.suites import read_rows
from planrail.search import beam, depth_first, lats

BRANCH, SEEDS = 24, 2


class Recorded:
    """A state is a level, and an index into its candidates."""

    start = (-1, 0)

    def __init__(self, levels: list[dict]) -> None:
        self.levels = levels

    def propose(self, state: tuple, n: int) -> list[tuple]:
        level, index = state
        parents = self.levels[level]["kept"] if level >= 0 else [0]
        below = enumerate(self.levels[level + 1]["candidates"])
        return [(level + 1, number) for number, (parent, *_) in below if parents[parent] == index]

    def evaluate(self, state: tuple) -> float:
        return self.levels[state[0]]["candidates"][state[1]][2]

    def done(self, state: tuple) -> bool:
        return False


async def reproduces(levels: list[dict]) -> bool:
    """The kept nodes of each level, ranked as the search ranked them, are the recorded list."""
    found = await beam(Recorded(levels), width=5, branch=1000, depth=len(levels), max_calls=10**6)
    kept = sorted((node for node in found.nodes[1:] if node.kept), key=lambda node: (node.depth, -node.value, node.id))
    return [node.state for node in kept] == [(n, index) for n, level in enumerate(levels) for index in level["kept"]]


@cache
def moves(numbers: tuple) -> list[tuple]:
    found = set()
    for i, j in itertools.permutations(range(len(numbers)), 2):
        a, b, rest = numbers[i], numbers[j], [x for k, x in enumerate(numbers) if k not in (i, j)]
        found |= {tuple(sorted([*rest, c])) for c in (a + b, a - b, a * b, *([a / b] if b else ())) if c >= 0}
    return sorted(found)


@cache
def can_reach(numbers: tuple) -> bool:
    return numbers == (24,) or any(map(can_reach, moves(numbers)))


class Noisy:
    """It proposes a random sample of the legal moves. It values a state by the truth, plus Gaussian noise."""

    def __init__(self, numbers: list[int], noise: float, seed: str) -> None:
        self.start, self.noise, self.seed = tuple(sorted(map(Fraction, numbers))), noise, seed

    def key(self, state: tuple) -> tuple:
        return state

    def propose(self, state: tuple, n: int) -> list[tuple]:
        return random.Random(f"{self.seed} moves {state}").sample(moves(state), min(n, len(moves(state))))

    def admit(self, state: tuple) -> bool:
        return len(state) > 1 or self.done(state)

    def evaluate(self, state: tuple) -> float:
        return min(max(0.25 + can_reach(state) / 2 + random.Random(f"{self.seed} {state}").gauss(0, self.noise), 0), 1)

    def done(self, state: tuple) -> bool:
        return state == (24,)


METHODS = {
    "greedy chain": partial(beam, width=1),
    "beam, width 2": partial(beam, width=2),
    "beam, width 5": partial(beam, width=5),
    "depth-first": depth_first,
    "depth-first, floor 0.4": partial(depth_first, floor=0.4),
    "LATS": partial(lats, rollouts=1000),
}


async def main(folder: Path) -> None:
    trees = read_rows(folder / "gpt4_trees.jsonl")
    print(f"Recorded trees reproduced: {sum([await reproduces(tree['levels']) for tree in trees])} of {len(trees)}")
    puzzles = [row for row in read_rows(folder / "puzzles.jsonl") if row["paper_test"]]
    settings = list(itertools.product((0.2, 0.5), (100, 300)))
    print(f"{len(puzzles)} puzzles, {SEEDS} seeds each: solved, with its 95% interval, and mean calls")
    print("| |", *(f"noise {noise}, {calls} calls |" for noise, calls in settings))
    for name, method in METHODS.items():
        cells = []
        for noise, budget in settings:
            shares, calls = [], 0
            for row in puzzles:
                problems = [Noisy(row["numbers"], noise, f"{row['rank']} {seed}") for seed in range(SEEDS)]
                results = [await method(problem, branch=BRANCH, depth=3, max_calls=budget) for problem in problems]
                shares.append(sum(found.status == "solved" for found in results) / SEEDS)
                calls += sum(found.calls for found in results)
            value, low, high = (round(100 * intervals.rate(shares)[key]) for key in ("value", "low", "high"))
            cells.append(f"{value}% ({low}–{high}), {calls / SEEDS / len(puzzles):.0f}")
        print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))

"""A ground STRIPS task. A state is a bit mask, and `not p` is a proposition of its own, so no search needs negation."""

import math
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from planrail.plans.facts import Atom, Fact
from planrail.solvers.classical.costs import cost_of
from planrail.solvers.outcome import until
from planrail.tools.spec import ToolSpec

_MAX_COST = 10**6  # Fast Downward adds costs up in 32 bits


@dataclass(frozen=True, eq=False)
class Move:
    """A ground call: a tool, with a term for each parameter that its facts mention."""

    spec: ToolSpec
    terms: dict[str, str]
    needs: tuple[Fact, ...]
    makes: tuple[Fact, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """A move, with its preconditions and effects as bit masks."""

    move: Move
    needs: int
    adds: int
    deletes: int
    cost: int

    def applied(self, state: int) -> int:
        return state & ~self.deletes | self.adds


class StripsTask:
    def __init__(self, moves: Sequence[Move], facts: Collection[Atom], goals: Sequence[Fact], deadline: float) -> None:
        moves, wanted = _relevant(_reachable(moves, facts, deadline), goals, deadline)
        self.propositions = list(wanted)
        bit = {fact: 1 << number for number, fact in until(deadline, enumerate(wanted))}

        def mask(members: Iterable[Fact]) -> int:
            return sum({bit.get(fact, 0) for fact in members})

        amounts = {move: cost_of(move.spec, move.terms) for move in until(deadline, moves)}
        costs, self.has_exact_costs = _whole_costs(set(amounts.values()))
        self.actions = [
            Action(
                move,
                needs=mask(move.needs),
                adds=mask(move.makes),
                deletes=mask(fact.negated() for fact in move.makes),
                cost=costs[amounts[move]],
            )
            for move in until(deadline, moves)
        ]
        self.start = mask(fact for fact in until(deadline, wanted) if (fact.atom in facts) == fact.holds)
        self.goal = mask(goals)
        can_hold = {fact for move in until(deadline, moves) for fact in move.makes}
        self.out_of_reach = [fact for fact in goals if fact not in can_hold and not bit[fact] & self.start]

    def is_goal(self, state: int) -> bool:
        return state & self.goal == self.goal

    def applicable(self, state: int) -> list[Action]:
        return [action for action in self.actions if state & action.needs == action.needs]

    def without_idle_steps(self, plan: list[Action], deadline: float) -> list[Action]:
        """Drops each step, with those that then cannot run, if the goal is still reached: real calls are costly."""
        index = 0
        before = self.start
        while index < len(plan) and time.monotonic() < deadline:
            state = before
            kept = []
            for action in plan[index + 1 :]:
                if state & action.needs == action.needs:
                    state = action.applied(state)
                    kept.append(action)
            if self.is_goal(state):
                plan = [*plan[:index], *kept]
            else:
                before = plan[index].applied(before)
                index += 1
        return plan


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _reachable(moves: Sequence[Move], facts: Collection[Atom], deadline: float) -> list[Move]:
    """Returns the moves that could run if nothing were ever undone."""
    waiting: dict[Fact, list[Move]] = {}
    lacking = {}
    for move in until(deadline, moves):
        unmet = {fact for fact in move.needs if (fact.atom in facts) != fact.holds}
        lacking[move] = len(unmet)
        for fact in unmet:
            waiting.setdefault(fact, []).append(move)
    ready = [move for move in moves if not lacking[move]]
    for move in until(deadline, ready):
        for other in (other for fact in move.makes for other in waiting.pop(fact, ())):
            lacking[other] -= 1
            if not lacking[other]:
                ready.append(other)
    return [move for move in moves if not lacking[move]]


def _relevant(moves: Sequence[Move], goals: Sequence[Fact], deadline: float) -> tuple[list[Move], dict[Fact, None]]:
    """Returns the moves that lead towards a goal, and the facts that matter to them."""
    achievers: dict[Fact, list[Move]] = {}
    for move in until(deadline, moves):
        for fact in move.makes:
            achievers.setdefault(fact, []).append(move)
    wanted = list(goals)
    useful: set[Move] = set()
    for fact in until(deadline, wanted):
        for move in achievers.pop(fact, ()):
            if move not in useful:
                useful.add(move)
                wanted += move.needs
    return [move for move in moves if move in useful], dict.fromkeys(wanted)


def _whole_costs(costs: set[float]) -> tuple[dict[float, int], bool]:
    """Scales the costs to whole numbers, and says whether that is exact. If no tool has a cost, each counts as 1."""
    if not any(costs):
        return dict.fromkeys(costs, 1), True
    exact = {cost: Fraction(str(cost)) for cost in costs}
    scale = Fraction(
        math.lcm(*(f.denominator for f in exact.values())), math.gcd(*(f.numerator for f in exact.values()))
    )
    fitting = min(scale, _MAX_COST / max(exact.values()))
    return {cost: math.ceil(exact[cost] * fitting) for cost in costs}, fitting == scale

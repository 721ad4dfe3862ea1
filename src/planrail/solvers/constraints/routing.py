"""One traveller's stops, with the least travel. An answer lists them in the order of the route."""

import itertools
from collections.abc import Iterator
from typing import Any

from planrail.solvers.constraints.format import Routing, Stop
from planrail.solvers.constraints.rules import Answer, Rule, starts_of, within

Leg = tuple[Stop | None, Stop | None]  # None: the start, or the end


def _trip(problem: Routing, leg: Leg) -> int | None:
    return problem.trip(leg[0].where if leg[0] else problem.start, leg[1].where if leg[1] else problem.end)


def _legs(problem: Routing, answer: Answer) -> list[Leg]:
    """Of stops that begin at one moment, the one listed first is taken first."""
    by_id = {stop.id: stop for stop in problem.stops}
    return list(itertools.pairwise([None, *(by_id[id] for id in sorted(answer, key=answer.__getitem__)), None]))


def _arrival(problem: Routing, leg: Leg, starts: Answer) -> Any:
    leaving = starts[leg[0].id] + leg[0].duration if leg[0] else problem.start_time
    return leaving + (_trip(problem, leg) or 0)


class Variables:
    def __init__(self, model: Any, problem: Routing) -> None:
        self.model, self._stops = model, [None, *problem.stops]
        longest = max((time for onward in problem.travel.values() for time in onward.values()), default=0)
        latest = max([problem.start_time, *(last for s in problem.stops for _, last in (*s.windows, *s.covers))])
        horizon = latest + sum(stop.duration + longest for stop in problem.stops)
        self.present = {stop.id: model.new_bool_var("") for stop in problem.stops}
        self.start = {stop.id: model.new_int_var(problem.start_time, horizon, "") for stop in problem.stops}
        self._arcs = [
            (m, n, model.new_bool_var("") if m != n or not stop else ~self.present[stop.id])
            for (m, stop), n in itertools.product(enumerate(self._stops), range(len(self._stops)))
        ]
        model.add_circuit(self._arcs)
        for is_present in self.present.values():  # or the stops could form a ring without the start
            model.add_implication(self._arcs[0][2], ~is_present)
        self.legs = [((self._stops[m], self._stops[n]), taken) for m, n, taken in self._arcs if m != n or not m]
        for leg, taken in self.legs:
            if leg[1]:
                model.add(self.start[leg[1].id] >= _arrival(problem, leg, self.start)).only_enforce_if(taken)
        self.turn = {stop.id: model.new_int_var(0, len(problem.stops), "") for stop in problem.stops}
        for (first, second), taken in self.legs if any(stop.after for stop in problem.stops) else ():
            if first and second:
                model.add(self.turn[second.id] > self.turn[first.id]).only_enforce_if(taken)
        self.cost = sum((_trip(problem, leg) or 0) * taken for leg, taken in self.legs)

    def answer(self, solver: Any) -> dict[str, Any]:
        onward, starts = {m: n for m, n, taken in self._arcs if solver.boolean_value(taken)}, starts_of(self, solver)
        ordered, index = {}, onward[0]
        while stop := self._stops[index]:
            ordered[stop.id], index = starts[stop.id], onward[index]
        return ordered


def cost(problem: Routing, answer: Answer) -> int:
    return sum(_trip(problem, leg) or 0 for leg in _legs(problem, answer))


def too_early(problem: Routing, answer: Answer) -> Iterator[str]:
    """What the variables make impossible, and so no rule states."""
    for leg in _legs(problem, answer):
        if leg[1] and answer[leg[1].id] < (arrival := _arrival(problem, leg, answer)):
            yield f"{leg[1].id} cannot begin before {arrival}, when the traveller can be there"


def rules(problem: Routing) -> Iterator[Rule]:
    yield from (within(stop) for stop in problem.stops if stop.windows)
    yield from (_after(problem, stop.id, earlier) for stop in problem.stops for earlier in stop.after)
    yield from (_covers(stop, first, last) for stop in problem.stops for first, last in stop.covers)
    ends = [None, *problem.stops]
    if any(_trip(problem, (origin, target)) is None for origin in ends for target in ends):
        yield Rule(
            "only the listed trips can be made",
            lambda a: all(_trip(problem, leg) is not None for leg in _legs(problem, a)),
            lambda v: v.model.add_bool_and([~taken for leg, taken in v.legs if _trip(problem, leg) is None]),
        )
    if not problem.may_wait:
        yield Rule(
            "each stop begins on arrival",
            lambda a: all(a[leg[1].id] == _arrival(problem, leg, a) for leg in _legs(problem, a) if leg[1]),
            lambda v: [
                v.model.add(v.start[leg[1].id] == _arrival(problem, leg, v.start)).only_enforce_if(taken)
                for leg, taken in v.legs
                if leg[1]
            ],
        )
    if (deadline := problem.deadline) is not None:
        yield Rule(
            f"the route ends by {deadline}",
            lambda a: _arrival(problem, _legs(problem, a)[-1], a) <= deadline,
            lambda v: [
                v.model.add(_arrival(problem, leg, v.start) <= deadline).only_enforce_if(taken)
                for leg, taken in v.legs
                if not leg[1]
            ],
        )


def _after(problem: Routing, id: str, earlier: str) -> Rule:
    """By their places on the route, since stops that take no time can begin at one moment."""

    def holds(a: Answer) -> bool:
        order = [stop.id for _, stop in _legs(problem, a) if stop]
        return id not in order or earlier in order[: order.index(id)]

    def post(v: Any) -> None:
        v.model.add_implication(v.present[id], v.present[earlier])
        v.model.add(v.turn[id] > v.turn[earlier]).only_enforce_if(v.present[id])

    return Rule(f"{id} comes after {earlier}", holds, post)


def _covers(stop: Stop, first: int, last: int) -> Rule:
    def post(v: Any) -> None:
        for bound in (v.start[stop.id] <= first, v.start[stop.id] + stop.duration >= last):
            v.model.add(bound).only_enforce_if(v.present[stop.id])

    text = f"{stop.id}, which takes {stop.duration}, covers {first} to {last}"
    return Rule(text, lambda a: stop.id not in a or last - stop.duration <= a[stop.id] <= first, post)

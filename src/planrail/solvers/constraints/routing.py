"""One traveller's stops, with the least travel. An answer lists them in the order of the route."""

import itertools
from collections.abc import Iterator
from typing import Any

from planrail.solvers.constraints.format import Routing, Stop
from planrail.solvers.constraints.rules import Constraint, SolverAnswer, starts_of, within

Leg = tuple[Stop | None, Stop | None]  # None: the start, or the end


def _trip(problem: Routing, leg: Leg) -> int | None:
    return problem.trip(leg[0].where if leg[0] else problem.start, leg[1].where if leg[1] else problem.end)


def _legs(problem: Routing, answer: SolverAnswer) -> list[Leg]:
    """Lists the route's legs in order. Of stops that begin at one moment, the one listed first is taken first."""
    by_id = {stop.id: stop for stop in problem.stops}
    return list(itertools.pairwise([None, *(by_id[id] for id in sorted(answer, key=answer.__getitem__)), None]))


def _arrival(problem: Routing, leg: Leg, starts: SolverAnswer) -> Any:
    leaving = starts[leg[0].id] + leg[0].duration if leg[0] else problem.start_time
    return leaving + (_trip(problem, leg) or 0)


class Variables:
    def __init__(self, model: Any, problem: Routing) -> None:
        self.model = model
        self._stops = [None, *problem.stops]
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
        if any(stop.after for stop in problem.stops):
            for (first, second), taken in self.legs:
                if first and second:
                    model.add(self.turn[second.id] > self.turn[first.id]).only_enforce_if(taken)
        self.cost = sum((_trip(problem, leg) or 0) * taken for leg, taken in self.legs)

    def answer(self, solver: Any) -> dict[str, Any]:
        onward = {m: n for m, n, taken in self._arcs if solver.boolean_value(taken)}
        starts = starts_of(self, solver)
        ordered = {}
        index = onward[0]
        while stop := self._stops[index]:
            ordered[stop.id] = starts[stop.id]
            index = onward[index]
        return ordered


def cost(problem: Routing, answer: SolverAnswer) -> int:
    return sum(_trip(problem, leg) or 0 for leg in _legs(problem, answer))


def too_early(problem: Routing, answer: SolverAnswer) -> Iterator[str]:
    """Finds stops that begin before the traveller arrives. The variables rule this out, so no constraint does."""
    for leg in _legs(problem, answer):
        if leg[1] and answer[leg[1].id] < (arrival := _arrival(problem, leg, answer)):
            yield f"{leg[1].id} cannot begin before {arrival}, when the traveller can be there"


def rules(problem: Routing) -> Iterator[Constraint]:
    yield from (within(stop) for stop in problem.stops if stop.windows)
    yield from (_after(problem, stop.id, earlier) for stop in problem.stops for earlier in stop.after)
    yield from (_covers(stop, first, last) for stop in problem.stops for first, last in stop.covers)
    ends = [None, *problem.stops]
    if any(_trip(problem, (origin, target)) is None for origin in ends for target in ends):
        yield Constraint(
            "only the listed trips can be made",
            lambda answer: all(_trip(problem, leg) is not None for leg in _legs(problem, answer)),
            lambda variables: variables.model.add_bool_and(
                [~taken for leg, taken in variables.legs if _trip(problem, leg) is None]
            ),
        )
    if not problem.may_wait:
        yield Constraint(
            "each stop begins on arrival",
            lambda answer: all(
                answer[leg[1].id] == _arrival(problem, leg, answer) for leg in _legs(problem, answer) if leg[1]
            ),
            lambda variables: [
                variables.model.add(
                    variables.start[leg[1].id] == _arrival(problem, leg, variables.start)
                ).only_enforce_if(taken)
                for leg, taken in variables.legs
                if leg[1]
            ],
        )
    if (deadline := problem.deadline) is not None:
        yield Constraint(
            f"the route ends by {deadline}",
            lambda answer: _arrival(problem, _legs(problem, answer)[-1], answer) <= deadline,
            lambda variables: [
                variables.model.add(_arrival(problem, leg, variables.start) <= deadline).only_enforce_if(taken)
                for leg, taken in variables.legs
                if not leg[1]
            ],
        )


def _after(problem: Routing, id: str, earlier: str) -> Constraint:
    """Orders two stops by their places on the route, since stops that take no time can begin at one moment."""

    def holds(answer: SolverAnswer) -> bool:
        order = [stop.id for _, stop in _legs(problem, answer) if stop]
        return id not in order or earlier in order[: order.index(id)]

    def post(variables: Any) -> None:
        variables.model.add_implication(variables.present[id], variables.present[earlier])
        variables.model.add(variables.turn[id] > variables.turn[earlier]).only_enforce_if(variables.present[id])

    return Constraint(f"{id} comes after {earlier}", holds, post)


def _covers(stop: Stop, first: int, last: int) -> Constraint:
    def post(variables: Any) -> None:
        for bound in (variables.start[stop.id] <= first, variables.start[stop.id] + stop.duration >= last):
            variables.model.add(bound).only_enforce_if(variables.present[stop.id])

    text = f"{stop.id}, which takes {stop.duration}, covers {first} to {last}"
    return Constraint(
        text, lambda answer: stop.id not in answer or last - stop.duration <= answer[stop.id] <= first, post
    )

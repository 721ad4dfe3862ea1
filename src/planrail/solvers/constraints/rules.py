"""Each constraint is stated three ways, side by side: in words, as a plain test of an answer, and for CP-SAT."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from planrail.solvers.constraints.format import Entry, Job, Stop

Answer = Mapping[str, Any]  # by id: its start, or its slot. An entry that is left out has none


@dataclass(frozen=True)
class Rule:
    text: str
    holds: Callable[[Answer], bool]
    post: Callable[[Any], Any]  # given the kind's variables


class Variables(Protocol):
    """What holds whatever the rules are: the shape of an answer."""

    model: Any
    present: dict[str, Any]
    cost: Any  # to be made least, once the most value has been taken in

    def answer(self, solver: Any) -> dict[str, Any]: ...


def presence(entries: Sequence[Entry]) -> Iterator[Rule]:
    def needed(id: str) -> Rule:
        return Rule(f"{id} cannot be left out", lambda answer: id in answer, lambda v: v.model.add(v.present[id] == 1))

    return (needed(entry.id) for entry in entries if not entry.optional)


def within(entry: Job | Stop) -> Rule:
    id, starts = entry.id, [(first, last - entry.duration) for first, last in entry.windows]

    def post(v: Any) -> None:
        chosen = [v.model.new_bool_var("") for _ in starts]
        v.model.add_bool_or(chosen).only_enforce_if(v.present[id])
        for is_chosen, (earliest, latest) in zip(chosen, starts, strict=True):
            v.model.add(v.start[id] >= earliest).only_enforce_if(is_chosen)
            v.model.add(v.start[id] <= latest).only_enforce_if(is_chosen)

    text = f"{id}, which takes {entry.duration}, lies within {spans(entry.windows, ' or ')}"
    return Rule(text, lambda a: id not in a or any(first <= a[id] <= last for first, last in starts), post)


def spans(listed: Sequence[tuple[int, int]], joint: str) -> str:
    return joint.join(f"{first} to {last}" for first, last in listed)


def starts_of(v: Any, solver: Any) -> dict[str, Any]:
    return {id: solver.value(start) for id, start in v.start.items() if solver.value(v.present[id])}

"""Each constraint is stated three ways, side by side: in words, as a plain test of an answer, and for CP-SAT."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from planrail.solvers.constraints.format import Job, ProblemEntry, Stop

SolverAnswer = Mapping[str, Any]  # by id: its start, or its slot. An entry that is left out has none


@dataclass(frozen=True)
class Constraint:
    """One constraint: `text` for people, `holds` to test an answer, and `post` to add it to the CP-SAT model."""

    text: str
    holds: Callable[[SolverAnswer], bool]
    post: Callable[[Any], Any]  # given the kind's variables


class Variables(Protocol):
    """The CP-SAT variables of one kind of problem, which give an answer its shape."""

    model: Any
    present: dict[str, Any]
    cost: Any  # minimised once the value of the optional entries is maximised

    def answer(self, solver: Any) -> dict[str, Any]: ...


def presence(entries: Sequence[ProblemEntry]) -> Iterator[Constraint]:
    def needed(id: str) -> Constraint:
        return Constraint(
            f"{id} cannot be left out",
            lambda answer: id in answer,
            lambda variables: variables.model.add(variables.present[id] == 1),
        )

    return (needed(entry.id) for entry in entries if not entry.optional)


def within(entry: Job | Stop) -> Constraint:
    id = entry.id
    starts = [(first, last - entry.duration) for first, last in entry.windows]

    def post(variables: Any) -> None:
        chosen = [variables.model.new_bool_var("") for _ in starts]
        variables.model.add_bool_or(chosen).only_enforce_if(variables.present[id])
        for is_chosen, (earliest, latest) in zip(chosen, starts, strict=True):
            variables.model.add(variables.start[id] >= earliest).only_enforce_if(is_chosen)
            variables.model.add(variables.start[id] <= latest).only_enforce_if(is_chosen)

    text = f"{id}, which takes {entry.duration}, lies within {spans(entry.windows, ' or ')}"
    return Constraint(
        text, lambda answer: id not in answer or any(first <= answer[id] <= last for first, last in starts), post
    )


def spans(listed: Sequence[tuple[int, int]], joint: str) -> str:
    return joint.join(f"{first} to {last}" for first, last in listed)


def starts_of(variables: Any, solver: Any) -> dict[str, Any]:
    return {id: solver.value(start) for id, start in variables.start.items() if solver.value(variables.present[id])}

"""Every call that the tools allow, on the objects that the facts, the goals, the inputs and the schemas name."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from planrail import values
from planrail.plans.facts import Atom, Fact, match_placeholders, parse_fact, placeholders
from planrail.solvers.classical.task import Move
from planrail.solvers.outcome import OutOfTime, until
from planrail.tools.spec import ToolSpec
from planrail.tools.suppliers import sources_of

MAX_MOVES = 200_000
LATER = "<to be found>"  # stands for a value that a look-up or a question will give
_PLAIN_TERM = re.compile(r"\{[^{}.]+\}|[^{}]*")

ArgumentSlot = tuple[str, int | str]  # a predicate and a position, or a tool and a parameter


class GroundingTooLarge(Exception):
    """Grounding ran out of time or room. The message says which."""


def patterns(spec: ToolSpec) -> list[Fact]:
    return [parse_fact(text) for text in (*spec.preconditions, *spec.effects)]


def parameters(spec: ToolSpec) -> list[str]:
    """Names the parameters that the tool's facts mention, in the tool's own order."""
    named = [name for fact in patterns(spec) for term in fact.atom[1:] for name in placeholders(term)]
    return list(dict.fromkeys([*(name for name in spec.takes.fields if name in named), *named]))


def is_groundable(spec: ToolSpec) -> bool:
    """Whether each term of the tool's facts is a constant or a whole parameter, not {order.id} or file:{path}."""
    return all(_PLAIN_TERM.fullmatch(term) for fact in patterns(spec) for term in fact.atom[1:])


def choices(spec: ToolSpec, name: str) -> list[str] | None:
    schema = spec.takes.fields.get(name)
    listed = [True, False] if schema and schema.types == {"boolean"} else schema.choices if schema else None
    return None if listed is None else [values.as_text(choice) for choice in listed]


class Objects:
    """The objects that each parameter can take.

    Tools have no object types, so they are inferred by union-find: two slots that one parameter fills take the same
    objects.
    """

    def __init__(
        self,
        specs: Sequence[ToolSpec],
        facts: Collection[Atom],
        goals: Sequence[Fact],
        inputs: Mapping[str, Any],
        deadline: float = math.inf,
    ) -> None:
        self._deadline = deadline
        self._specs = specs
        self._inputs = inputs
        self._parents: dict[ArgumentSlot, ArgumentSlot] = {}
        asked: list[tuple[ArgumentSlot, str]] = [
            ((fact.atom[0], n), term) for fact in goals for n, term in enumerate(fact.atom[1:])
        ]
        known: list[tuple[ArgumentSlot, str]] = [
            ((atom[0], n), term) for atom in until(deadline, sorted(facts)) for n, term in enumerate(atom[1:])
        ]
        for spec in until(deadline, specs):
            for atom in (fact.atom for fact in patterns(spec)):
                for n, term in enumerate(atom[1:]):
                    if placeholders(term):
                        self._parents[self._kind((atom[0], n))] = self._kind((spec.name, placeholders(term)[0]))
                    else:
                        asked.append(((atom[0], n), term))
        for spec in until(deadline, specs):
            for name in parameters(spec):
                asked += [((spec.name, name), term) for term in self._supplied(spec, name)]
                known += [((spec.name, name), term) for term in self._offered(spec, name)]
        self._asked = self._by_kind(asked)
        self._known = self._by_kind([*asked, *known])

    def _kind(self, slot: ArgumentSlot) -> ArgumentSlot:
        while (parent := self._parents.get(slot, slot)) != slot:
            slot = parent
        return slot

    def _by_kind(self, entries: Sequence[tuple[ArgumentSlot, str]]) -> dict[ArgumentSlot, dict[str, None]]:
        found: dict[ArgumentSlot, dict[str, None]] = {}
        for slot, term in until(self._deadline, entries):
            found.setdefault(self._kind(slot), {})[term] = None
        return found

    def _supplied(self, spec: ToolSpec, name: str) -> list[str]:
        if name in self._inputs:
            return [values.as_text(self._inputs[name])]
        return [LATER] if sources_of(spec, name, self._specs) else []

    def _offered(self, spec: ToolSpec, name: str) -> list[str]:
        return choices(spec, name) or ([values.as_text(spec.defaults[name])] if name in spec.defaults else [])

    def of(self, spec: ToolSpec, name: str) -> list[str]:
        """Lists the objects that a parameter can take.

        One that only a precondition names, and that an input or a look-up gives, keeps to that value. Otherwise
        deploy(digest) could take any old digest that was once tested.
        """
        every = self._all(spec, name)
        if not self._supplied(spec, name) or any(name in placeholders(text) for text in spec.effects):
            return every
        return [term for term in self._asked[self._kind((spec.name, name))] if term in every or term == LATER]

    def _all(self, spec: ToolSpec, name: str) -> list[str]:
        listed = choices(spec, name)
        return listed if listed is not None else list(self._known.get(self._kind((spec.name, name)), [LATER]))

    def held_back(self, specs: Sequence[ToolSpec]) -> list[str]:
        """Names the parameters that `of` keeps from some value."""
        pairs = [(spec, name) for spec in until(self._deadline, specs) for name in parameters(spec)]
        return [
            f"{name} of {spec.name}"
            for spec, name in until(self._deadline, pairs)
            if set(self._all(spec, name)) - set(self.of(spec, name))
        ]


def ground(
    specs: Sequence[ToolSpec],
    facts: Collection[Atom],
    goals: Sequence[Fact],
    inputs: Mapping[str, Any],
    deadline: float,
    unknown: Collection[str] = (),
) -> list[Move]:
    """Lists every call that could lead to the goals. `unknown` names predicates that `facts` may not cover."""
    try:
        return _moves(specs, facts, goals, inputs, deadline, unknown)
    except OutOfTime:
        raise GroundingTooLarge("time ran out while the possible calls were listed") from None


def _moves(
    specs: Sequence[ToolSpec],
    facts: Collection[Atom],
    goals: Sequence[Fact],
    inputs: Mapping[str, Any],
    deadline: float,
    unknown: Collection[str],
) -> list[Move]:
    usable = [spec for spec in until(deadline, specs) if is_groundable(spec)]
    objects = Objects(usable, facts, goals, inputs, deadline)
    changing = {*unknown, *(parse_fact(text).atom[0] for spec in until(deadline, specs) for text in spec.effects)}
    fixed: dict[str, list[Atom]] = {}
    for atom in sorted(facts):
        fixed.setdefault(atom[0], []).append(atom)
    moves: list[Move] = []
    for spec in until(deadline, leading_to(goals, usable, deadline)):
        if any(choices(spec, name) == [] for name in spec.parameters.get("required", ())):
            continue  # a type with no objects, even if no fact mentions the parameter
        domains = {name: dict.fromkeys(objects.of(spec, name)) for name in parameters(spec)}
        joins = [f.atom for f in map(parse_fact, spec.preconditions) if f.holds and f.atom[0] not in changing]
        for terms in _bindings(joins, fixed, domains, {}, deadline):
            needs = spec.needs(terms)
            if all((fact.atom in facts) == fact.holds for fact in needs if fact.atom[0] not in changing):
                needs = [fact for fact in needs if fact.atom[0] in changing]
                moves.append(Move(spec, terms, tuple(needs), tuple(spec.makes(terms))))
            if len(moves) > MAX_MOVES:
                raise GroundingTooLarge(f"the tools allow more than {MAX_MOVES:,} different calls")
    return moves


def leading_to(goals: Sequence[Fact], specs: Sequence[ToolSpec], deadline: float) -> list[ToolSpec]:
    """Returns the tools whose effects matter to the goals, however indirectly."""
    givers: dict[tuple[str, bool], list[ToolSpec]] = {}
    for spec in until(deadline, specs):
        for fact in map(parse_fact, spec.effects):
            givers.setdefault((fact.atom[0], fact.holds), []).append(spec)
    wanted = list(goals)
    useful: set[str] = set()
    for fact in wanted:
        for spec in until(deadline, givers.pop((fact.atom[0], fact.holds), ())):
            if spec.name not in useful:
                useful.add(spec.name)
                wanted += map(parse_fact, spec.preconditions)
    return [spec for spec in specs if spec.name in useful]


def _bindings(
    joins: list[Atom],
    fixed: Mapping[str, list[Atom]],
    domains: Mapping[str, Collection[str]],
    bound: dict[str, str],
    deadline: float,
) -> Iterator[dict[str, str]]:
    """Yields each binding of the parameters. Static facts are joined first, which spares trying every combination."""
    if not joins:
        every = itertools.product(*([bound[name]] if name in bound else domains[name] for name in domains))
        for terms in until(deadline, every):
            yield dict(zip(domains, terms, strict=True))
        return
    pattern, *rest = joins
    bound_terms = [
        (n, bound[term[1:-1]]) for n, term in enumerate(pattern) if placeholders(term) and term[1:-1] in bound
    ]
    for atom in until(deadline, fixed.get(pattern[0], ())):
        if len(atom) == len(pattern) and all(atom[n] == term for n, term in bound_terms):
            found = match_placeholders(pattern, atom)
            if found is not None and all(term in domains[name] for name, term in found.items()):
                yield from _bindings(rest, fixed, domains, {**bound, **found}, deadline)

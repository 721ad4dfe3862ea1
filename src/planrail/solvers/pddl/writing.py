"""Writes tools, facts and goal facts as PDDL."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from planrail.checks.plan import parse_facts, starting_atoms
from planrail.errors import InputError
from planrail.plans.facts import Fact, parse_fact, placeholders
from planrail.solvers.classical.grounding import Objects, is_groundable, parameters
from planrail.text import printable
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.spec import ToolSpec

_RESERVED = "and or not when forall exists imply increase decrease assign object number either define total-cost"


class _Names:
    """PDDL's names are ASCII, and ignore case. Each thing gets one of its own, as near to the original as can be."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, str], str] = {}
        self._taken = set(_RESERVED.split())

    def of(self, kind: str, original: str) -> str:
        if (kind, original) not in self._given:
            stem = re.sub(r"[^a-z0-9_-]+", "_", original.lower()).strip("_-")
            name = stem = stem if stem[:1].isalpha() else f"x{stem}"
            while name in self._taken:
                name = f"{stem}-{len(self._taken) + len(name)}"
            self._taken.add(name)
            self._given[kind, original] = name
        return self._given[kind, original]

    def all(self, kind: str) -> list[str]:
        return [name for (own, _), name in self._given.items() if own == kind]

    def legend(self) -> list[str]:
        return [f"; {name} is {printable(text)}" for (_, text), name in self._given.items() if name != text]


class _Writer:
    def __init__(self) -> None:
        self.names, self.arities = _Names(), dict[str, int]()

    def literal(self, fact: Fact, variables: Mapping[str, str] | None = None) -> str:
        predicate, *terms = fact.atom
        name = self.names.of(f"predicate of {len(terms)}", predicate)
        self.arities[name] = len(terms)
        words = [variables[t[1:-1]] if variables and placeholders(t) else self.names.of("object", t) for t in terms]
        text = f"({' '.join([name, *words])})"
        return text if fact.holds else f"(not {text})"

    def action(self, spec: ToolSpec, has_costs: bool) -> str:
        local = _Names()
        variables = {name: f"?{local.of('', name)}" for name in parameters(spec)}
        needs = [*(_takes(spec, name, f"{{{name}}}") for name in variables), *map(parse_fact, spec.preconditions)]
        effects = [self.literal(parse_fact(text), variables) for text in spec.effects]
        effects += [f"(increase (total-cost) {spec.cost:.9f}".rstrip("0").rstrip(".") + ")"] * has_costs
        return (
            f"  (:action {self.names.of('action', spec.name)}\n    :parameters ({' '.join(variables.values())})\n"
            f"    :precondition (and {' '.join(self.literal(fact, variables) for fact in needs)})\n"
            f"    :effect (and {' '.join(effects)}))"
        )


def _takes(spec: ToolSpec, name: str, term: str) -> Fact:
    """In place of a type: the objects that a parameter takes are listed as facts."""
    return Fact((f"{spec.name}-takes-{name}", term))


def write_pddl(
    tools: Catalog | Iterable[Entry],
    *,
    facts: Iterable[str] = (),
    achieve: Iterable[str] = (),
    inputs: Mapping[str, Any] | None = None,
) -> tuple[str, str]:
    """The text of a domain and of a problem. Tools with no effects are left out."""
    specs = [spec for spec in Catalog(tools).specs.values() if spec.effects]
    for spec in specs:
        if not is_groundable(spec):
            raise InputError(f"PDDL cannot hold the facts of {spec.name}.", "Make each term one whole {parameter}.")
    atoms, goals, writer = starting_atoms(facts), parse_facts(achieve), _Writer()
    has_costs, objects = any(spec.cost for spec in specs), Objects(specs, atoms, goals, inputs or {})
    actions = [writer.action(spec, has_costs) for spec in specs]
    constants = writer.names.all("object")
    typing = [
        _takes(spec, name, term) for spec in specs for name in parameters(spec) for term in objects.of(spec, name)
    ]
    start = [*map(writer.literal, [*map(Fact, sorted(atoms)), *typing]), *["(= (total-cost) 0)"] * has_costs]
    goal = " ".join(map(writer.literal, goals))
    declared = [f"({' '.join([name, *(f'?x{n}' for n in range(arity))])})" for name, arity in writer.arities.items()]
    domain = [
        "(define (domain tools)",
        f"  (:requirements :strips :negative-preconditions{' :action-costs' * has_costs})",
        *[f"  (:constants {' '.join(constants)})"] * bool(constants),
        f"  (:predicates {' '.join(declared)})",
        *["  (:functions (total-cost))"] * has_costs,
        *actions,
    ]
    problem = [
        "(define (problem goal) (:domain tools)",
        f"  (:objects {' '.join(writer.names.all('object')[len(constants) :])})",
        "  (:init" + "".join(f"\n    {fact}" for fact in start) + ")",
        f"  (:goal (and {goal}))",
        *["  (:metric minimize (total-cost))"] * has_costs,
    ]
    return "\n".join([*writer.names.legend(), *domain, ")\n"]), "\n".join([*problem, ")\n"])

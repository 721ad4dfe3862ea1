"""Writes tools, facts and goal facts as PDDL."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from planrail.checks.plan import parse_facts, starting_atoms
from planrail.errors import InputError
from planrail.plans.facts import Fact, parse_fact, placeholders
from planrail.solvers.classical.costs import COST_TABLES, has_cost
from planrail.solvers.classical.grounding import Objects, is_groundable, parameters
from planrail.text import printable
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.spec import ToolSpec

_RESERVED = "and or not when forall exists imply increase decrease assign object number either define total-cost"


class _Names:
    """Gives each thing a unique PDDL name, as near to the original as ASCII without letter case allows."""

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
        self.names = _Names()
        self.arities: dict[str, int] = {}
        self.functions: list[str] = []
        self.amounts: list[tuple[str, list[str], float]] = []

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
        tables = spec.parameters.get(COST_TABLES, ())
        if has_costs and (spec.cost or not tables):
            effects.append(f"(increase (total-cost) {_number(spec.cost)})")
        for table in tables:
            name = self.names.of("function", f"cost-{len(self.functions) + 1}")
            terms = [variables[t[1:-1]] if placeholders(t) else self.names.of("object", t) for t in table["terms"]]
            self.functions.append(f"({name} {' '.join(f'?x{n}' for n in range(len(terms)))})")
            self.amounts += [(name, key.split(), amount) for key, amount in table["costs"].items()]
            effects.append(f"(increase (total-cost) ({name} {' '.join(terms)}))")
        return (
            f"  (:action {self.names.of('action', spec.name)}\n    :parameters ({' '.join(variables.values())})\n"
            f"    :precondition (and {' '.join(self.literal(fact, variables) for fact in needs)})\n"
            f"    :effect (and {' '.join(effects)}))"
        )


def _number(amount: float) -> str:
    return f"{amount:.9f}".rstrip("0").rstrip(".")


def _takes(spec: ToolSpec, name: str, term: str) -> Fact:
    """Returns the fact that stands in for a type: this parameter takes this object."""
    return Fact((f"{spec.name}-takes-{name}", term))


def write_pddl(
    tools: Catalog | Iterable[Entry],
    *,
    facts: Iterable[str] = (),
    achieve: Iterable[str] = (),
    inputs: Mapping[str, Any] | None = None,
) -> tuple[str, str]:
    """Returns the text of a domain and of a problem. Tools with no effects are left out."""
    specs = [spec for spec in Catalog(tools).specs.values() if spec.effects]
    for spec in specs:
        if not is_groundable(spec):
            raise InputError(f"PDDL cannot hold the facts of {spec.name}.", "Make each term one whole {parameter}.")
    atoms = starting_atoms(facts)
    goals = parse_facts(achieve)
    writer = _Writer()
    has_costs = any(map(has_cost, specs))
    objects = Objects(specs, atoms, goals, inputs or {})
    actions = [writer.action(spec, has_costs) for spec in specs]
    constants = writer.names.all("object")
    typing = [
        _takes(spec, name, term) for spec in specs for name in parameters(spec) for term in objects.of(spec, name)
    ]
    start = [writer.literal(fact) for fact in (*map(Fact, sorted(atoms)), *typing)]
    if has_costs:
        start.append("(= (total-cost) 0)")
    for name, terms, amount in writer.amounts:
        start.append(f"(= ({name} {' '.join(writer.names.of('object', term) for term in terms)}) {_number(amount)})")
    goal = " ".join(map(writer.literal, goals))
    declared = [f"({' '.join([name, *(f'?x{n}' for n in range(arity))])})" for name, arity in writer.arities.items()]
    cost_requirement = " :action-costs" if has_costs else ""
    domain = ["(define (domain tools)", f"  (:requirements :strips :negative-preconditions{cost_requirement})"]
    if constants:
        domain.append(f"  (:constants {' '.join(constants)})")
    domain.append(f"  (:predicates {' '.join(declared)})")
    if has_costs:
        domain.append(f"  (:functions {' '.join(['(total-cost)', *writer.functions])})")
    domain += actions
    problem = [
        "(define (problem goal) (:domain tools)",
        f"  (:objects {' '.join(writer.names.all('object')[len(constants) :])})",
        "  (:init" + "".join(f"\n    {fact}" for fact in start) + ")",
        f"  (:goal (and {goal}))",
    ]
    if has_costs:
        problem.append("  (:metric minimize (total-cost))")
    return "\n".join([*writer.names.legend(), *domain, ")\n"]), "\n".join([*problem, ")\n"])

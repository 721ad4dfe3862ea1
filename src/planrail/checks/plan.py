"""The whole check: every module's findings in one report."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from planrail import values
from planrail.checks import dependencies
from planrail.checks.budget import estimate
from planrail.checks.capabilities import capabilities
from planrail.checks.causality import Causality
from planrail.checks.conflicts import write_conflicts
from planrail.checks.fields import read_leniently
from planrail.checks.report import Diagnostic, Estimate, Report
from planrail.checks.risk import assess
from planrail.checks.situation import Situation
from planrail.checks.source_lines import at_its_source
from planrail.checks.structure import Structure
from planrail.compiler.plan_files import read_plan_file, with_plan_files
from planrail.documents.files import Document
from planrail.errors import InputError
from planrail.plans.document import Plan
from planrail.plans.facts import Atom, Fact, parse_fact
from planrail.plans.flat_graph import flattened
from planrail.plans.graph import Graph
from planrail.policy.budget import Budget
from planrail.policy.rules import Policy
from planrail.tools.catalog import Catalog, Entry
from planrail.tools.context import Principal

PlanSource = Plan | Mapping[str, Any] | str | os.PathLike[str]
ANONYMOUS = "anonymous"


def check(
    plan: PlanSource | Document,
    tools: Catalog | Iterable[Entry],
    *,
    inputs: Mapping[str, Any] | None = None,
    facts: Iterable[str] = (),
    achieve: Iterable[str] = (),
    principal: str | Principal = ANONYMOUS,
    policy: Policy | None = None,
    budget: Budget | None = None,
) -> Report:
    """Check a plan, a plan document or a plan file. No tool or probe is called."""
    catalog = tools if isinstance(tools, Catalog) else Catalog(tools)
    return check_with(
        plan, catalog, inputs=inputs, facts=facts, achieve=achieve, principal=principal, policy=policy, budget=budget
    )


def check_with(
    plan: PlanSource | Document,
    catalog: Catalog,
    *,
    inputs: Mapping[str, Any] | None,
    facts: Iterable[str],
    achieve: Iterable[str],
    principal: str | Principal,
    policy: Policy | None,
    budget: Budget | None,
    about_to_run: bool = False,
    has_planner: bool = True,
    has_model: bool = True,
) -> Report:
    """A host that knows how the run will start can also find what it will lack: an input, a planner or a model."""
    policy = policy or Policy()
    source = read_plan_file(plan, lambda: catalog) if isinstance(plan, str | os.PathLike) else plan
    file = source if isinstance(source, Document) else None
    document = file.value if file else dict(source) if isinstance(source, Mapping) else source
    parsed, diagnostics = read_leniently(with_plan_files(document, file.name if file else None, lambda: catalog))
    for idle in policy._idle_rules(catalog.specs):
        diagnostics.append(Diagnostic("idle_rule", idle, "Correct its name, or load the tool.", severity="warning"))
    report = Report(diagnostics)
    if parsed:
        situation = Situation(
            specs=catalog.specs,
            folder=os.getcwd(),
            principal=policy._principal(principal),
            policy=policy,
            budget=budget or Budget(),
            inputs=values.to_json(dict(inputs or {}), "The inputs"),
            facts=starting_atoms(facts),
            goals=parse_facts(achieve),
            goal_text=parsed.goal,
            about_to_run=about_to_run,
            has_planner=has_planner,
            has_model=has_model,
            probed=catalog._probes.keys(),
            resolving=catalog._resolving,
            bound=catalog._bound_for(policy._conditions),
        )
        report = examine(Graph(parsed), situation, diagnostics, previews=True)
    return replace(report, diagnostics=located(report.diagnostics, file)) if file else report


def examine(graph: Graph, situation: Situation, found: Iterable[Diagnostic] = (), *, previews: bool) -> Report:
    structure = Structure(graph, situation)
    denials, calls = assess(structure, situation, previews=previews)
    diagnostics = [*found, *structure.diagnostics, *capabilities(graph, situation), *denials]
    totals = Estimate()
    if cycles := list(dependencies.cycles(graph)):
        diagnostics += cycles  # no order exists, so nothing more can be said about order
    else:
        flat = flattened(graph)
        to_start, to_succeed = dependencies.skip_causes(flat, situation)
        over_budget, totals = estimate(structure, flat, situation, to_start, previews=previews)
        diagnostics += Causality(structure, flat, situation, to_start, to_succeed).diagnostics()
        diagnostics += write_conflicts(graph, flat, structure.calls, situation, to_start)
        diagnostics += [*over_budget, *dependencies.unused_results(graph, situation)]
    if any(steps.plan.source_lines for steps in graph.with_bodies()):
        diagnostics = [at_its_source(diagnostic, graph) for diagnostic in diagnostics]
    return Report(sorted(dict.fromkeys(diagnostics), key=_reading_order), calls, totals)


def _reading_order(diagnostic: Diagnostic) -> tuple[bool, float]:
    path = diagnostic.path
    return diagnostic.severity != "error", int(path[1]) if len(path) > 1 and path[0] == "steps" else float("inf")


def located(diagnostics: Iterable[Diagnostic], file: Document) -> list[Diagnostic]:
    return [d if d.code == "idle_rule" or d.source else replace(d, location=file.where(d.path)) for d in diagnostics]


def parse_facts(texts: Iterable[str]) -> list[Fact]:
    return [parse_fact(text) for text in ([texts] if isinstance(texts, str) else texts)]


def starting_atoms(texts: Iterable[str]) -> set[Atom]:
    facts = parse_facts(texts)
    atoms = {fact.atom for fact in facts if fact.holds}
    for fact in facts:
        if not fact.holds and fact.atom in atoms:
            raise InputError(f'"{fact}" and "{fact.negated()}" are both given as facts.', "Keep one of them.")
    return atoms

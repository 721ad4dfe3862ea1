"""A PDDL problem as Planrail has it: tools, facts and goal facts. Its plans go to and from plan documents."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from planrail.documents.files import read_text
from planrail.plans.facts import Fact
from planrail.plans.references import escape
from planrail.solvers.pddl.domain import (
    ActionSchema,
    Domain,
    Types,
    definition,
    read_domain,
    unknown_section,
    unsupported,
)
from planrail.solvers.pddl.syntax import Form, fault, form, parse, word
from planrail.tools.catalog import Catalog
from planrail.tools.tool import Tool

PddlSource = str | os.PathLike[str]
_SECTIONS = (":domain", ":requirements", ":objects", ":init", ":goal", ":metric", ":length")


@dataclass(frozen=True)
class PddlProblem:
    """A PDDL problem as tools, facts and goal facts. The tools do nothing but have their effects."""

    tools: Catalog
    facts: list[str]
    achieve: list[str]

    def plan(self, actions: Iterable[str]) -> dict[str, Any]:
        """A plan document that takes actions such as "(stack a b)" in order."""
        return sequence_of(self, parse("\n".join(actions), "the plan"))[0]


def read_pddl(domain: PddlSource, problem: PddlSource) -> PddlProblem:
    """Reads a domain and a problem, each a file or PDDL text."""
    return _problem(read_domain(forms_in(domain, "the domain")), forms_in(problem, "the problem"))


def forms_in(source: PddlSource, what: str) -> Form:
    if isinstance(source, str) and source.lstrip().startswith(("(", ";")) and not os.path.exists(source):
        return parse(source, what)
    return parse(read_text(source), os.fspath(source))


def _problem(domain: Domain, whole: Form) -> PddlProblem:
    sections: dict[str, Form] = {}
    for section in definition(whole, "problem")[1]:
        if section.head not in _SECTIONS:
            raise unknown_section(section, _SECTIONS)
        if sections.setdefault(section.head, section) is not section:
            raise fault(section, f"{section.head} appears twice.", "Join the two.")
    if (named := sections.get(":domain")) and named[1:] != [domain.name]:
        raise fault(
            named, f'This problem is not for the domain "{domain.name}".', "Give its own domain, or rename one."
        )
    goal = sections.get(":goal", Form())
    if len(goal) != 2:
        raise fault(goal or whole[0], "A problem needs one goal.", "Write (:goal (and …)).")
    if (metric := sections.get(":metric")) and metric[1:] != ["minimize", ["total-cost"]]:
        raise unsupported(metric, ":metric")
    objects = {**domain.constants, **domain.typed(sections.get(":objects", Form())[1:])}
    # Numbers at the start are ignored: an action that reads one has been refused already.
    stated = [part for part in sections.get(":init", Form())[1:] if form(part, "a fact").head != "="]
    facts = [fact for part in stated for fact in domain.literals(part, objects) if fact.holds]
    goals = domain.literals(goal[1], objects)
    if any(f.atom[0] == "=" for f in chain(goals, *(action.preconditions for action in domain.actions.values()))):
        facts += [Fact(("=", str(name), str(name))) for name in objects]
    tools = [_tool(name, action, domain, objects, bool(metric)) for name, action in domain.actions.items()]
    return PddlProblem(Catalog(tools), list(map(str, facts)), list(map(str, goals)))


def _tool(
    name: str, action: ActionSchema, domain: Domain, objects: dict[str, Types], has_costs: bool
) -> Tool[..., Any]:
    properties = {
        parameter[1:]: {"enum": [str(thing) for thing, kinds in objects.items() if domain.is_a(kinds, wanted)]}
        for parameter, wanted in action.parameters.items()
    }
    return Tool.from_schema(
        lambda **_: None,
        {"type": "object", "properties": properties, "required": list(properties)},
        name=name,
        risk="medium",
        preconditions=list(map(str, action.preconditions)),
        effects=list(map(str, action.effects)),
        cost=action.cost if has_costs else 0,
    )


def sequence_of(problem: PddlProblem, whole: Form) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns a plan document, and each step's place in the file. The check reports wrong names and arities."""
    steps: list[dict[str, Any]] = []
    places = {}
    for part in whole:
        if isinstance(part, str) and part.rstrip(":").replace(".", "", 1).isdigit():
            continue  # as in "0: (stack a b)"
        action = form(part, "an action such as (stack a b)")
        name, *objects = [str(word(each, "a name")) for each in action] or ["()"]
        declared = problem.tools.specs[name].takes.fields if name in problem.tools else ()
        names = chain(declared, (f"surplus{number}" for number in count(1)))
        arguments = escape(dict(zip(names, objects, strict=False)))
        id = f"step{len(steps) + 1}"
        steps.append({"id": id, "tool": name, "arguments": arguments, "depends_on": [s["id"] for s in steps[-1:]]})
        places[id] = action.place
    return {"steps": steps}, places


def action_text(tool: str, arguments: dict[str, Any]) -> str:
    return f"({' '.join([tool, *map(str, arguments.values())])})"

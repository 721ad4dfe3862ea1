"""A PDDL problem as Planrail has it: tools, facts and goal facts. Its plans go to and from plan documents."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import chain, count
from typing import Any

from planrail.documents.files import read_text
from planrail.plans.facts import Atom, Fact
from planrail.plans.references import escape
from planrail.solvers.classical.costs import COST_TABLES
from planrail.solvers.outcome import until
from planrail.solvers.pddl.domain import (
    AMOUNT,
    ActionSchema,
    Domain,
    Types,
    definition,
    read_domain,
    unknown_section,
    unsupported,
)
from planrail.solvers.pddl.syntax import Form, Word, fault, form, parse, word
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
    return read_problem(read_domain(forms_in(domain, "the domain")), forms_in(problem, "the problem"))


def forms_in(source: PddlSource, what: str) -> Form:
    return parse(*text_of(source, what))


def text_of(source: PddlSource, what: str) -> tuple[str, str]:
    """Returns the text, and its name for messages."""
    if isinstance(source, str) and source.lstrip().startswith(("(", ";")) and not os.path.exists(source):
        return source, what
    return read_text(source), os.fspath(source)


def read_problem(domain: Domain, whole: Form, deadline: float = math.inf) -> PddlProblem:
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
    used = {atom[0] for action in domain.actions.values() for atom, _ in action.cost_functions}
    amounts: dict[str, dict[Atom, float]] = {name: {} for name in sorted(used)}
    facts = []
    for part in until(deadline, sections.get(":init", Form())[1:]):
        match stated := form(part, "a fact"):
            case ["=", Form() as call, Word() as amount] if call.head in used and AMOUNT.fullmatch(amount):
                if amounts[call.head].setdefault(domain.function(call, objects), float(amount)) != float(amount):
                    raise fault(stated, f"{call.head} has another value for these terms above.", "Keep one.")
            case ["=", Form() as call, *_] if call.head in used:
                raise fault(stated, f"{call.head} is a cost, so its value must be a number, 0 or more.", "Correct it.")
            case ["=", Form() as call, *_] if used and call.head != "total-cost":
                domain.function(call, objects)  # a misspelt name would leave a cost without its value
            case ["=", *_]:
                pass  # an action that reads any other number has been refused already
            case ["at", Word() as moment, Form()] if AMOUNT.fullmatch(moment):
                raise unsupported(stated, "at TIME")
            case _:
                facts += [fact for fact in domain.literals(stated, objects) if fact.holds]
    facts += [_has_value(atom) for table in amounts.values() for atom in table if atom[1:]]
    goals = domain.literals(goal[1], objects)
    if any(f.atom[0] == "=" for f in chain(goals, *(action.preconditions for action in domain.actions.values()))):
        facts += [Fact(("=", str(name), str(name))) for name in objects]

    @cache
    def members(wanted: Types) -> list[str]:
        return [str(thing) for thing, kinds in until(deadline, objects.items()) if domain.is_a(kinds, wanted)]

    actions = until(deadline, domain.actions.items())
    tools = [_tool(name, action, members, amounts, bool(metric)) for name, action in actions]
    return PddlProblem(Catalog(tools), list(map(str, until(deadline, facts))), list(map(str, goals)))


def _has_value(function: Atom) -> Fact:
    """An action cannot be taken where its cost has no value. No name in PDDL has a colon, so this one is free."""
    return Fact((f"defined:{function[0]}", *function[1:]))


def _tool(
    name: str,
    action: ActionSchema,
    members: Callable[[Types], list[str]],
    amounts: dict[str, dict[Atom, float]],
    has_costs: bool,
) -> Tool[..., Any]:
    properties = {parameter[1:]: {"enum": members(wanted)} for parameter, wanted in action.parameters.items()}
    schema: dict[str, Any] = {"type": "object", "properties": properties, "required": list(properties)}
    needs, cost, tables = list(action.preconditions), action.cost, []
    for atom, source in action.cost_functions:
        known = amounts[atom[0]]
        if any(term[0] == "{" for term in atom[1:]):
            needs.append(_has_value(atom))
            tables.append({"terms": list(atom[1:]), "costs": {" ".join(key[1:]): known[key] for key in known}})
        elif atom in known:
            cost += known[atom]
        elif atom[1:]:
            needs.append(_has_value(atom))
        elif has_costs:
            raise fault(source, f"The problem gives ({atom[0]}) no value.", f"Add (= ({atom[0]}) NUMBER) to its :init.")
    if tables and has_costs:
        schema[COST_TABLES] = tables
    return Tool.from_schema(
        lambda **_: None,
        schema,
        name=name,
        risk="medium",
        preconditions=list(map(str, needs)),
        effects=list(map(str, action.effects)),
        cost=cost if has_costs else 0,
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

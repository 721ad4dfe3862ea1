"""Compares `planrail.check` with VAL's stored verdicts on the plans that models wrote for PlanBench."""

import argparse
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from planrail import Catalog, Tool, check

FAILURE_OF_CODE = {
    "unmet_precondition": "precondition",
    "goal_not_reached": "goal",
    **dict.fromkeys(("unknown_tool", "unknown_argument", "missing_argument", "wrong_type"), "malformed"),
}
GROUND_ACTION = re.compile(r"\(\s*([^\s();][^();]*)\)")
UNREADABLE = "unreadable-action"  # no domain has this tool, so the check reports the step


def read_pddl(text: str) -> list[Any]:
    """The sections of a `define` form, as nested lists of lower-case words."""
    tokens = iter(re.sub(r";.*", "", text).lower().replace("(", " ( ").replace(")", " ) ").split())

    def read_list() -> list[Any]:
        return [read_list() if token == "(" else token for token in iter(lambda: next(tokens, ")"), ")")]

    return read_list()[0][1:]


def types_by_name(typed_list: list[str]) -> dict[str, str]:
    """Reads `a b - box c`. None of these domains has subtypes."""
    types, kind, words = {}, "object", list(typed_list)
    while words:
        word = words.pop()
        if words[-1:] == ["-"]:
            kind = word
        elif word != "-":
            types[word.removeprefix("?")] = kind
    return dict(reversed(types.items()))


def literals(formula: list[Any]) -> list[str]:
    match formula:
        case ["and", *parts]:
            return [literal for part in parts for literal in literals(part)]
        case ["not", atom]:
            return [f"not {literal}" for literal in literals(atom)]
        case [predicate]:
            return [predicate]
        case [predicate, *terms]:
            return [re.sub(r"\?([\w-]+)", r"{\1}", f"{predicate}({', '.join(terms)})")]
    return []


def never_called(**arguments: Any) -> None:
    raise AssertionError("The check called a tool.")


@dataclass
class Action:
    parameter_types: dict[str, str]
    preconditions: list[str]
    effects: list[str]

    def as_tool(self, name: str, object_types: dict[str, str]) -> Tool:
        """Each parameter takes only the problem's objects of its type."""
        properties = {
            parameter: {"enum": [thing for thing, kind in object_types.items() if wanted in (kind, "object")]}
            for parameter, wanted in self.parameter_types.items()
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return Tool.from_schema(
            never_called, schema, name=name, risk="medium", preconditions=self.preconditions, effects=self.effects
        )


def read_actions(domain_pddl: str) -> dict[str, Action]:
    actions = {}
    for section in read_pddl(domain_pddl):
        match section:
            case [":action", name, ":parameters", parameters, ":precondition", precondition, ":effect", effect]:
                actions[name] = Action(types_by_name(parameters), literals(precondition), literals(effect))
    return actions


@dataclass(frozen=True)
class Verdict:
    valid: bool
    failure: str | None = None
    failed_step: int | None = None


class Problem:
    def __init__(self, pddl: str, actions: dict[str, Action]) -> None:
        sections = {keyword: body for keyword, *body in read_pddl(pddl)}
        object_types = types_by_name(sections[":objects"])
        self.actions = actions
        self.catalog = Catalog([action.as_tool(name, object_types) for name, action in actions.items()])
        self.facts = literals(["and", *sections[":init"]])
        self.goals = literals(["and", *sections[":goal"]])

    def step(self, position: int, line: str) -> dict[str, Any]:
        written = GROUND_ACTION.fullmatch(line.strip().lower())
        name, *objects = written[1].split() if written else [UNREADABLE]
        declared = self.actions[name].parameter_types if name in self.actions else ()
        parameters = chain(declared, (f"surplus{number}" for number in count(1)))
        return {
            "id": f"step{position}",
            "tool": name,
            "arguments": dict(zip(parameters, objects, strict=False)),
            "depends_on": [f"step{position - 1}"] if position else [],
        }

    def judge(self, lines: list[str]) -> Verdict:
        """The report's first error decides the kind of failure and the step to blame."""
        document = {"goal": "Solve the problem", "steps": [self.step(*numbered) for numbered in enumerate(lines)]}
        report = check(document, self.catalog, facts=self.facts, achieve=self.goals)
        if report.ok:
            return Verdict(valid=True)
        first = report.errors[0]
        position = int(first.step.removeprefix("step")) if first.step else None
        return Verdict(False, FAILURE_OF_CODE.get(first.code, first.code), position)


@dataclass
class Comparison:
    id: str
    stored: Verdict
    ours: Verdict


def figures(rows: list[Comparison]) -> dict[str, int | str]:
    invalid = [row for row in rows if not row.stored.valid]
    blamed = [row for row in rows if row.stored.failed_step is not None]
    return {
        "plans": len(rows),
        "valid": len(rows) - len(invalid),
        "same verdict": sum(row.ours.valid == row.stored.valid for row in rows),
        "false accepts": sum(row.ours.valid for row in invalid),
        "false rejects": sum(row.stored.valid and not row.ours.valid for row in rows),
        "same failure": f"{sum(row.ours.failure == row.stored.failure for row in invalid)}/{len(invalid)}",
        "same first step": f"{sum(row.ours.failed_step == row.stored.failed_step for row in blamed)}/{len(blamed)}",
    }


def print_report(by_domain: dict[str, list[Comparison]]) -> None:
    everything = list(chain.from_iterable(by_domain.values()))
    print(f"{'domain':20}", *figures(everything), sep="  ")
    for domain, rows in (*by_domain.items(), ("all", everything)):
        print(f"{domain:20}", *(f"{value:>{len(title)}}" for title, value in figures(rows).items()), sep="  ")
    differing = [row for row in everything if row.ours != row.stored]
    print(f"\nDisagreements: {len(differing)} plans")
    for row in differing:
        print(f"{row.id}\n  stored: {row.stored}\n  check:  {row.ours}")


def read_rows(file: Path) -> list[dict[str, Any]]:
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder with domains.jsonl, problems.jsonl and plans.jsonl"
    )
    folder = parser.parse_args().data
    try:
        domains, problems, plans = (read_rows(folder / f"{name}.jsonl") for name in ("domains", "problems", "plans"))
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    actions = {row["domain"]: read_actions(row["pddl"]) for row in domains}
    domain_of = {row["id"]: row["domain"] for row in problems}
    compiled = {row["id"]: Problem(row["pddl"], actions[row["domain"]]) for row in problems}
    by_domain = defaultdict(list)
    for row in plans:
        stored = Verdict(row["valid"], row["failure"], row["failed_step"])
        ours = compiled[row["problem"]].judge(row["plan"])
        by_domain[domain_of[row["problem"]]].append(Comparison(row["id"], stored, ours))
    print_report(by_domain)


if __name__ == "__main__":
    main()

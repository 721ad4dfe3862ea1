"""Compares `planrail.check` with VAL's stored verdicts on the plans that models wrote for PlanBench."""

import argparse
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from planrail import check
from planrail.solvers import PddlProblem, read_pddl

FAILURE_OF_CODE = {
    "unmet_precondition": "precondition",
    "goal_not_reached": "goal",
    **dict.fromkeys(("unknown_tool", "unknown_argument", "missing_argument", "wrong_type"), "malformed"),
}
GROUND_ACTION = re.compile(r"\(\s*([^\s();][^();]*)\)")
UNREADABLE = "unreadable-action"  # no domain has this tool, so the check reports the step


@dataclass(frozen=True)
class Verdict:
    valid: bool
    failure: str | None = None
    failed_step: int | None = None


def judge(problem: PddlProblem, lines: list[str]) -> Verdict:
    """The report's first error decides the kind of failure and the step to blame."""
    plan = problem.plan(line if GROUND_ACTION.fullmatch(line.strip()) else f"({UNREADABLE})" for line in lines)
    report = check(plan, problem.tools, facts=problem.facts, achieve=problem.achieve)
    if report.ok:
        return Verdict(valid=True)
    first = report.errors[0]
    position = int(first.step.removeprefix("step")) - 1 if first.step else None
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
    rules = {row["domain"]: row["pddl"] for row in domains}
    domain_of = {row["id"]: row["domain"] for row in problems}
    compiled = {row["id"]: read_pddl(rules[row["domain"]], row["pddl"]) for row in problems}
    by_domain = defaultdict(list)
    for row in plans:
        stored = Verdict(row["valid"], row["failure"], row["failed_step"])
        ours = judge(compiled[row["problem"]], row["plan"])
        by_domain[domain_of[row["problem"]]].append(Comparison(row["id"], stored, ours))
    print_report(by_domain)


if __name__ == "__main__":
    main()

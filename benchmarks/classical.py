"""Solves PlanBench's problems from their PDDL, and recovers from its changed worlds through the runtime.

python benchmarks/classical.py FOLDER any|optimal|replanning
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

from planrail import BlockingRuntime, Tool, ToolFailed, check, probe
from planrail.evaluation.suites import read_rows
from planrail.plans.facts import Fact, parse_fact
from planrail.solvers import PddlProblem, read_pddl, solve
from planrail.solvers.pddl.problem import action_text


def solve_all(rows: list[dict], domains: dict[str, str], options: argparse.Namespace) -> None:
    tallies, slowest = defaultdict(Counter), defaultdict(float)
    is_optimal = options.part == "optimal"
    for row in rows:
        if row["solvable"] is None or (is_optimal and row["family"] == "blocksworld_hard"):
            continue
        began = time.monotonic()
        problem = read_pddl(domains[row["domain"]], row["pddl"])
        situation = {"facts": problem.facts, "achieve": problem.achieve}
        found = solve(problem.tools, **situation, optimal=is_optimal, seconds=options.seconds, engine=options.engine)
        plan = problem.plan(action_text(*call) for call in found.calls)
        is_right = found.cost is not None and check(plan, problem.tools, **situation).ok
        if not row["solvable"]:
            is_right = found.status == "unsolvable"
        elif is_optimal:
            is_right = is_right and (found.status, found.cost) == ("optimal", row["optimal_cost"])
        seconds, family = time.monotonic() - began, row["family"]
        slowest[family] = max(slowest[family], seconds)
        tallies[family].update({"problems": 1, "right": is_right, found.engine: 1})
        tallies[family].update(steps=found.cost or 0, best=row["optimal_cost"] or 0)
        if not is_right:
            print(f"{row['id']}: {found.status}, cost {found.cost}, best {row['optimal_cost']}", flush=True)
    for family, tally in tallies.items():
        print(
            f"{family:24}", *(f"{name} {n}" for name, n in tally.items()), f"slowest {slowest[family]:.1f} s", sep="  "
        )


class World:
    """Keeps the true facts, enforces preconditions on them, and changes once, between two steps."""

    def __init__(self, problem: PddlProblem, case: dict) -> None:
        self.facts, self._case, self.steps = {parse_fact(text).atom for text in problem.facts}, case, 0
        specs = problem.tools.specs.values()
        shapes = {(f.atom[0], len(f.atom) - 1) for spec in specs for f in map(parse_fact, spec.effects)}
        self.tools = [*map(self._tool, specs), *(self._probe(*shape) for shape in sorted(shapes))]

    def _tool(self, spec) -> Tool:
        def act(**arguments: str) -> None:
            if any((fact.atom in self.facts) != fact.holds for fact in spec.needs(arguments)):
                raise ToolFailed("That cannot be done now.")
            for fact in spec.makes(arguments):
                (self.facts.add if fact.holds else self.facts.discard)(fact.atom)
            self.steps += 1
            if self.steps == self._case["steps_done"]:
                self.facts = (self.facts - atoms(self._case["became_false"])) | atoms(self._case["became_true"])
                assert self.facts == atoms(self._case["state"])

        rules = {"preconditions": spec.preconditions, "effects": spec.effects}
        return Tool.from_schema(act, spec.parameters, name=spec.name, risk="medium", **rules)

    def _probe(self, predicate: str, arity: int):
        pattern = Fact((predicate, *(f"{{x{n}}}" for n in range(arity))))
        return probe(str(pattern))(lambda *terms, **named: (predicate, *terms, *named.values()) in self.facts)


def atoms(texts: list[str]) -> set[tuple]:
    return {tuple(text.strip("()").split()) for text in texts}


def recover_all(cases: list[dict], problems: dict[str, dict], domains: dict[str, str]) -> None:
    """The run is given the original plan. It is not told of the change: only its probes can find that."""
    tallies = defaultdict(Counter)
    for case in cases:
        row = problems[case["problem"]]
        problem = read_pddl(domains[row["domain"]], row["pddl"])
        world, reviews = World(problem, case), 0
        with BlockingRuntime(world.tools, store=":memory:", planner="solver") as runtime:
            run = runtime.run(plan=problem.plan(case["original_plan"]), facts=problem.facts, achieve=problem.achieve)
            while run.requests and run.requests[0].details["topic"] == "evidence":
                runtime.approve(run.requests[0].id, by="benchmark")
                run, reviews = runtime.resume(run.id), reviews + 1
        is_right = run.state == "succeeded" and {parse_fact(goal).atom for goal in problem.achieve} <= world.facts
        is_best = world.steps - case["steps_done"] == len(case["optimal_plan"])
        group = "more to do" if case["optimal_plan"] else "the change meets the goal"
        tallies[group].update(cases=1, recovered=is_right, fewest_steps=is_right and is_best, asked=bool(reviews))
        if not is_right:
            print(f"{case['id']}: {run.state}, {run.detail}", flush=True)
    for group, tally in tallies.items():
        print(f"{group:26}", *(f"{name} {n:d}" for name, n in tally.items()), sep="  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["any", "optimal", "replanning"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--family", action="append", help="only these")
    options = parser.parse_args()
    domains = {row["domain"]: row["pddl"] for row in read_rows(options.folder / "domains.jsonl")}
    problems = {row["id"]: row for row in read_rows(options.folder / "problems.jsonl")}
    if options.part == "replanning":
        recover_all(read_rows(options.folder / "replanning.jsonl"), problems, domains)
    else:
        solve_all(
            [r for r in problems.values() if not options.family or r["family"] in options.family], domains, options
        )


if __name__ == "__main__":
    main()

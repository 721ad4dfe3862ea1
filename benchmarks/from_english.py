"""A model alone, with sound critics (LLM-Modulo), and with a solver, on problems stated in English.

python benchmarks/from_english.py PLANBENCH_FOLDER NATURAL_PLAN_FOLDER --model ollama:NAME
"""

import argparse
import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import natural_plan

from planrail import Runtime, check
from planrail.evaluation.suites import read_rows
from planrail.models.providers import ProviderModel
from planrail.search import reason
from planrail.solvers import PddlProblem, read_pddl, violations
from planrail.solvers.pddl.problem import action_text

TRIES = 3  # model calls, for LLM-Modulo and for the model with a solver
ACTIONS = """Give only the actions in order, on one line. Write each as (pick-up COLOUR), (put-down COLOUR), \
(stack COLOUR COLOUR) or (unstack COLOUR COLOUR)."""
TIMES = "Give only each friend whom you meet, with the time at which that meeting starts, as NAME at H:MM AM or PM."


@dataclass
class Task:
    id: str
    question: str
    critic: Callable[[str], list[str]]  # sound: it knows the true problem
    is_right: Callable[[str], bool]
    solver: dict  # how Runtime and its run are set up
    answer_of: Callable


def blocks(folder: Path, most: int) -> Iterator[Task]:
    """The starting facts are given to the solver as facts, since a model may not assert any. It reads the goal."""
    domain = next(row for row in read_rows(folder / "domains.jsonl") if row["domain"] == "blocksworld")
    colours = {letter: name.split()[0] for letter, name in domain["object_names"].items()}
    for row in [row for row in read_rows(folder / "problems.jsonl") if row["family"] == "blocksworld_3"][:most]:
        problem = read_pddl(
            domain["pddl"], re.sub(r"(?<= )[a-l](?=[ )])", lambda found: colours[found[0]], row["pddl"])
        )
        critic = partial(plan_faults, problem)
        goals = {"with a solver": row["statement"], "solver, goal only": row["statement"].splitlines()[-1]}
        yield Task(
            row["id"],
            f"{domain['description']}\n\n{row['statement']}\n{ACTIONS}",
            critic,
            lambda answer, critic=critic: not critic(answer),
            {"planner": "solver", "tools": problem.tools, "goals": goals, "facts": problem.facts},
            lambda run: " ".join(
                action_text(step.tool, step.arguments) for step in run.steps.values() if step.arguments
            ),
        )


def plan_faults(problem: PddlProblem, answer: str) -> list[str]:
    actions = re.findall(r"\([a-z][a-z -]*\)", answer.lower().replace(" block", ""))
    report = check(problem.plan(actions), problem.tools, facts=problem.facts, achieve=problem.achieve)
    return [f"{error.step or 'at the end'}: {error.message}" for error in report.errors[:2]]


def meetings(folder: Path, most: int) -> Iterator[Task]:
    """With two friends. The model writes the whole problem down."""
    for row in [row for row in read_rows(folder / "meeting.jsonl") if len(row["people"]) == 2][:most]:
        words = row["prompt"].partition("\n\nYour response")[0]
        yield Task(
            row["id"],
            f"{words}\n{TIMES}",
            partial(meeting_faults, row),
            lambda answer, row=row: natural_plan.meetings_kept(row, times_in(row, answer)) == row["best_count"],
            {"planner": "constraints", "tools": (), "goals": {"with a solver": words}, "facts": ()},
            partial(meetings_of, row),
        )


def times_in(row: dict, answer: str) -> dict[str, int]:
    found = {}
    for name in (person["name"] for person in row["people"]):
        if time := re.search(rf"{name}\D{{0,60}}?(\d\d?):(\d\d) ?([AP]M)?", answer, re.IGNORECASE):
            hours = int(time[1]) % 12 + 12 * (time[3].upper() == "PM") if time[3] else int(time[1])
            found[name] = hours * 60 + int(time[2])
    return found


def meeting_faults(row: dict, answer: str) -> list[str]:
    broken = (
        violations(natural_plan.meeting(row), times) if (times := times_in(row, answer)) else ["no meeting is given"]
    )
    return [re.sub(r"\b\d{3,4}\b(?!,)", lambda n: "{}:{:02}".format(*divmod(int(n[0]), 60)), text) for text in broken]


def meetings_of(row: dict, run) -> str:
    """The model chooses the ids, so an entry stands for the friend whose name or place is in its reading."""
    output, said = run.output or {"answer": {}}, []
    for id, start in output["answer"].items():
        line = next(line for line in output["reading"] if line.startswith(id)).lower()
        names = [p["name"] for p in row["people"] if p["name"].lower() in line or p["location"].lower() in line]
        said += [f"{name} at {start // 60}:{start % 60:02}" for name in names[:1]]
    return "; ".join(said)


async def attempts(task: Task, model: ProviderModel) -> dict[str, tuple[str, int, bool]]:
    """For each way: its answer, its model calls, and whether it put that answer forward as good."""
    alone = await reason(task.question, model, "modulo", critics=[lambda _: []], rounds=1)
    modulo = await reason(task.question, model, "modulo", critics=[task.critic], rounds=TRIES)
    found = {
        "alone": (alone.answer or "", 1, alone.answer is not None),
        "LLM-Modulo": (modulo.answer or "", modulo.usage["model_calls"], modulo.status == "verified"),
    }
    setup = {"planner": task.solver["planner"], "planning": {"explain": False}, "budget": {"max_replans": TRIES - 1}}
    for way, goal in task.solver["goals"].items():
        async with Runtime(task.solver["tools"], store=":memory:", model=model, **setup) as runtime:
            run = await runtime.run(goal, facts=task.solver["facts"])
        is_sure = run.state == "succeeded" and not run.output.get("unused")
        found[way] = (task.answer_of(run), run.usage["model_calls"], is_sure)
    return found


async def main(options: argparse.Namespace) -> None:
    model = ProviderModel(options.model, {"max_tokens": 400})
    for tasks in (blocks(options.planbench, options.blocks), meetings(options.natural_plan, options.meetings)):
        tallies: dict[str, Counter] = {}
        for task in tasks:
            for way, (answer, calls, is_sure) in (await attempts(task, model)).items():
                is_right = task.is_right(answer)
                tally = tallies.setdefault(way, Counter())
                tally.update(problems=1, right=is_right, wrong_without_warning=is_sure and not is_right, calls=calls)
                print(task.id, way, "right" if is_right else "wrong", repr(answer[:150]), sep="  ", flush=True)
        for way, tally in tallies.items():
            print(f"{way:18}", *(f"{name} {n:d}" for name, n in tally.items()), sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("planbench", type=Path)
    parser.add_argument("natural_plan", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--blocks", type=int, default=20)
    parser.add_argument("--meetings", type=int, default=5)
    asyncio.run(main(parser.parse_args()))

"""The fields of --json output, found by running the commands. `run` stands for all that print a run."""

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from support import ROOT, cli_here

FILES = {
    "planrail.yaml": "tools: [shipping.py]\nplanner: solver\nplanning: {memory: true}",
    "suite.py": "from planrail.evaluation import generated_cases\ncases = generated_cases(1, levels=['short'])",
    "good.yaml": "steps: [{id: a, tool: run_tests, arguments: {service: db}}, "
    "{id: b, tool: deploy, arguments: {service: db}, depends_on: [a]}]",
    "bad.yaml": "steps: [{id: a, tool: deploy}]",
    "domain.pddl": "(define (domain d) (:predicates (on)) (:action flip :parameters () :effect (on)))",
    "problem.pddl": "(define (problem p) (:domain d) (:init) (:goal (on)))",
    "tasks.yaml": "kind: schedule\ntasks: [{id: a, duration: 1}]",
}
# RUN and REQUEST are the latest of each.
TOUR = """
init fresh
tools
check good.yaml
check bad.yaml
graph good.yaml
schedule good.yaml
plan --achieve deployed(api)
run --plan good.yaml --dry-run
export written --achieve deployed(api)
solve domain.pddl problem.pddl
solve tasks.yaml
eval suite.py --planner solver --planner goal
bundle create v1 --suite suite.py
bundle evaluate v1
rollout promote v1
bundle create v2 --suite suite.py --planner goal
bundle evaluate v2
rollout shadow v2
run --achieve deployed(api)
approve REQUEST --as ann
list
replay RUN
replay RUN --decision 1
replay RUN --against v2
case RUN -o case.yaml
memories
forget --all
rollout report v2
rollout canary v2
rollout status
rollout rollback v2
bundle list
bundle show v2
dataset data
token create ann --permission runs:read
token list
token revoke ann
archive old.db
prune --older-than 0
status nothing
"""
# What these hold is the user's own, or a planner's, or is listed elsewhere in the snapshot.
OPAQUE = """
answer arguments budget case decision inputs output parameters plan planning report result returns sources verdict
""".split()  # noqa: SIM905
KEYED_BY_NAME = {"cases", "differences", "groups", "planners", "rates", "rolled_back", "starts", "steps"}


def fields_in(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from fields_in(item, f"{path}[]")
    elif isinstance(value, dict):
        # Every measure has the same summary, and a trial lists their names.
        is_keyed = path.rpartition(".")[2] in KEYED_BY_NAME or path.endswith(("*.measures", "differences.*"))
        for name, item in value.items():
            yield (inner := f"{path}.{'*' if is_keyed else name}")
            if name not in OPAQUE:
                yield from fields_in(item, inner)


def of_outputs():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.object(sys, "path", list(sys.path)),
    ):
        shutil.copy(ROOT / "tests/journals/write.py", "shipping.py")
        for name, text in FILES.items():
            Path(name).write_text(text)
        latest, found = {}, []
        for line in TOUR.strip().splitlines():
            done = cli_here(*(latest.get(word, word) for word in line.split()), "--json")
            assert ("error" in done.json and "ok" in done.json) == (line == "status nothing"), (line, done.err)
            if isinstance(done.json, dict) and done.json.get("requests"):
                latest = {"RUN": done.json["id"], "REQUEST": done.json["requests"][0]["id"]}
            command = re.match(r"((bundle|rollout|token) )?\w+", line.replace("approve", "run"))[0]
            found += [f"planrail {command} --json {path}" for path in fields_in(done.json)]
    return found

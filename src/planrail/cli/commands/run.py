"""`planrail run`: plans, checks and runs, or with --dry-run only predicts."""

import os
from argparse import ArgumentParser, Namespace
from functools import cache

from planrail.checks.plan import check
from planrail.cli import options as shared
from planrail.cli.driving import drive, report
from planrail.cli.store import store_of
from planrail.cli.ui.dry_run import show_dry_run
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace, situation_of
from planrail.compiler.plan_files import read_plan_file
from planrail.errors import InputError
from planrail.planners.builtin.routing import states_a_problem
from planrail.plans.definitions import tools_in
from planrail.runtime.blocking import as_blocking


def add_options(parser: ArgumentParser) -> None:
    shared.add_goal(parser)
    shared.add_tools(parser)
    shared.add_situation(parser)
    shared.add_planner(parser)
    shared.add_bundle(parser)
    shared.add_temporal(parser)
    parser.add_argument("--plan", metavar="FILE", help="run this plan, in Python, YAML or JSON")
    parser.add_argument("--key", metavar="KEY", help="an idempotency key: a repeat gets the first run, and starts none")
    parser.add_argument("--dry-run", action="store_true", help="predict each step, and call no tool")


def handle(options: Namespace, out: Output) -> int:
    if (options.goal or "").lower().endswith((".yaml", ".yml", ".json", ".py")) and os.path.isfile(options.goal):
        raise InputError(f"{options.goal} is a file, not a goal.", f"Write: planrail run --plan {options.goal}")
    workspace = load_workspace(options)
    catalog = cache(workspace.catalog)
    file = read_plan_file(options.plan, catalog) if options.plan else None
    situation = situation_of(options, workspace)
    has_problem = states_a_problem(situation["inputs"])
    if not (file or options.goal or situation["achieve"] or has_problem):
        raise InputError("There is nothing to run.", 'Give a goal in words, --achieve "a_fact(x)", or --plan FILE.')
    only_solves = has_problem or (options.planner or workspace.config.planner) == "constraints"
    if tools_in(file.value.get("steps")) if file else not only_solves:
        workspace.require_tools()
    uses_workers = not options.dry_run
    with as_blocking(
        workspace.runtime(store_of(options), with_planner=not file, with_temporal=uses_workers)
    ) as runtime:
        plan = file.value if file else None
        if options.dry_run:
            predicted = runtime.dry_run(options.goal, plan=plan, **situation)
            policy = workspace.config.policy
            checked = check(predicted.plan, runtime.catalog, policy=policy, **situation) if predicted.plan else None
            show_dry_run(out, predicted, checked, file)
            return 0 if predicted.ok else 1
        run = drive(options, out, runtime, lambda: runtime.run(options.goal, plan=plan, key=options.key, **situation))
        return report(options, out, run, file)  # a shadow may yet keep the runtime open

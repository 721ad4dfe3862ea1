"""`planrail eval`: compares planners on a suite of cases."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.experiments import run_and_show
from planrail.cli.options import require_at_least
from planrail.cli.store import open_rollout
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.evaluation import suites
from planrail.project.experiments import Experiment
from planrail.rollout.bundle import Bundle


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help=shared.SUITES)
    shared.add_model(parser)
    compared = f"{shared.PLANNERS}, one of your own, workflow, or NAME+retry; the first is the baseline"
    parser.add_argument("--planner", dest="planners", **shared.many("NAME", compared))
    parser.add_argument("--bundle", dest="bundles", **shared.many("NAME", "a bundle, with its own model and settings"))
    parser.add_argument("--only", **shared.many("PATTERN", "only the cases or groups that match"))
    parser.add_argument("--first", type=int, metavar="N", help="only N cases of each group")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="leave out the first N of each group")
    shared.add_trials(parser)


def handle(options: Namespace, out: Output) -> int:
    require_at_least(options, first=1, skip=0)
    workspace, suite = load_workspace(options), suites.located(options.suite)
    with open_rollout(options) as rollout:
        bundles = [Bundle.load(rollout.releases, name) for name in dict.fromkeys(options.bundles)]
    planners = list(dict.fromkeys(options.planners)) or ([] if bundles else [workspace.config.planner or "auto"])
    cases = suites.selected(suites.load(suite), options.only, options.skip, options.first)
    name = Path(suites.title(suite)).stem
    experiment = Experiment(suite=suite, cases=cases, planners=planners, bundles=bundles, name=name)
    report = run_and_show(options, out, workspace, experiment)
    out.document(report)
    return 1 if report["not_run"] else 0

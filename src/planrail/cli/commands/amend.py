"""`planrail amend`: changes a run's goal, constraints or budget."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import record_and_resume
from planrail.cli.options import pairs
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    shared.add_person(parser)
    shared.add_resuming(parser)
    parser.add_argument("--goal", metavar="TEXT", help="replace the goal")
    parser.add_argument("--achieve", dest="new_facts", **shared.many("FACT", "replace the goal facts"))
    parser.add_argument("--constraint", metavar="TEXT", help="add a constraint")
    parser.add_argument("--budget", **shared.many("K=V", "change a limit"))


def handle(options: Namespace, out: Output) -> int:
    changes = {"goal": options.goal, "achieve": options.new_facts or None, "constraint": options.constraint}
    limits = pairs(options.budget, "--budget")
    return record_and_resume(
        options, out, lambda runtime, by: runtime.amend(options.run, budget=limits, by=by, **changes)
    )

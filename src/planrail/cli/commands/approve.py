"""`planrail approve`: approves requests, and resumes their run."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import record_and_resume
from planrail.cli.options import pairs
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_requests(parser)
    shared.add_approver(parser)
    shared.add_resuming(parser)
    parser.add_argument("--set", **shared.many("K=V", "change an argument, or a limit; it is checked again"))


def handle(options: Namespace, out: Output) -> int:
    edits = pairs(options.set, "--set")
    return record_and_resume(options, out, lambda runtime, by: runtime.approve(options.request, by=by, edits=edits))

"""`planrail reject`: rejects requests, and resumes their run."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import record_and_resume
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_requests(parser)
    shared.add_approver(parser)
    shared.add_resuming(parser)
    parser.add_argument("--comment", metavar="TEXT", help="say why")


def handle(options: Namespace, out: Output) -> int:
    return record_and_resume(
        options, out, lambda runtime, by: runtime.reject(options.request, by=by, comment=options.comment)
    )

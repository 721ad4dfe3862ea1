"""`planrail answer`: answers a question, and resumes its run."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import record_and_resume
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_request(parser)
    shared.add_person(parser)
    shared.add_resuming(parser)
    parser.add_argument("text", metavar="TEXT")


def handle(options: Namespace, out: Output) -> int:
    return record_and_resume(options, out, lambda runtime, by: runtime.answer(options.request, options.text, by=by))

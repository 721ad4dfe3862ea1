"""`planrail resolve`: says whether a call took effect, and resumes its run."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import record_and_resume
from planrail.cli.ui import prompts
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_request(parser)
    shared.add_person(parser)
    shared.add_resuming(parser)
    outcome = parser.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--happened", action="store_true")
    outcome.add_argument("--not-happened", action="store_true", help="the call is made again")
    parser.add_argument("--result", metavar="JSON", help="what the call returned")


def handle(options: Namespace, out: Output) -> int:
    result = prompts.parse_result(options.result)
    return record_and_resume(
        options,
        out,
        lambda runtime, by: runtime.resolve(options.request, happened=options.happened, result=result, by=by),
    )

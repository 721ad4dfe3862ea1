"""`planrail lift`: takes back a rejection in a conversation."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import stored_run
from planrail.cli.options import acting_person
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_request(parser)
    shared.add_approver(parser)


def handle(options: Namespace, out: Output) -> int:
    with stored_run(options).runtime_without_tools() as runtime:
        run = runtime.lift(options.request, by=acting_person(options))
    out.line("Lifted. If the agent asks for the call again, it needs a new approval.")
    out.document(run.to_dict())
    return 0

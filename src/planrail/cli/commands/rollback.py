"""`planrail rollback`: undoes what an ended run did."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import WAITING, drive, report, stored_run
from planrail.cli.options import acting_person
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    shared.add_person(parser)
    shared.add_tools(parser)
    shared.add_temporal(parser)


def handle(options: Namespace, out: Output) -> int:
    with stored_run(options).runtime() as runtime:
        run = drive(options, out, runtime, lambda: runtime.rollback(options.run, by=acting_person(options)))
    report(options, out, run)
    if run.requests:
        return WAITING
    return 1 if run.open_risks else 0

"""`planrail retry`: starts a run that takes over what a failed one did."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import drive, report, stored_run
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    shared.add_person(parser)
    shared.add_tools(parser)
    shared.add_model(parser)
    shared.add_temporal(parser)


def handle(options: Namespace, out: Output) -> int:
    with stored_run(options).runtime() as runtime:
        by = shared.acting_person(options)
        return report(options, out, drive(options, out, runtime, lambda: runtime.retry(options.run, by=by)))

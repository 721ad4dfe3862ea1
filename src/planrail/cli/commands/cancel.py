"""`planrail cancel`: stops a run, and undoes nothing."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import EXIT_STATUSES, report
from planrail.cli.options import acting_person
from planrail.cli.store import store_flag, store_of
from planrail.cli.ui.output import Output
from planrail.runtime.blocking import BlockingRuntime


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    shared.add_person(parser)


def handle(options: Namespace, out: Output) -> int:
    with BlockingRuntime(store=store_of(options)) as runtime:  # it must work even if the tools or settings are broken
        run = runtime.cancel(options.run, by=acting_person(options))
    report(options, out, run)
    if run.state not in EXIT_STATUSES:
        out.line("The cancellation is recorded. The process that drives the run has not acted on it yet.")
    elif run.reason != "cancelled":
        out.line("The run ended by itself before the cancellation took effect.")
        out.line(f"To undo what it did: planrail rollback {run.id}{store_flag(options)}")
        return 1
    return 0

"""`planrail resume`: continues a run."""

from argparse import ArgumentParser, Namespace

from planrail.cli import options as shared
from planrail.cli.driving import resume, stored_run
from planrail.cli.ui.output import Output


def add_options(parser: ArgumentParser) -> None:
    shared.add_run(parser)
    shared.add_tools(parser)
    shared.add_planner(parser)
    shared.add_temporal(parser)


def handle(options: Namespace, out: Output) -> int:
    return resume(options, out, stored_run(options))

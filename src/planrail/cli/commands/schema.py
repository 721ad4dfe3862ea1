"""`planrail schema`: prints the JSON Schema of a plan."""

from argparse import ArgumentParser, Namespace

from planrail.cli.ui.output import Output
from planrail.plans.document import plan_schema


def add_options(parser: ArgumentParser) -> None:
    """It has only those that every command has."""


def handle(options: Namespace, out: Output) -> int:
    out.document(plan_schema(), always=True)
    return 0

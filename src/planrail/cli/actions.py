"""For a command with actions of its own, such as `planrail bundle create`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from planrail.cli import options as shared
from planrail.cli.ui.output import Output


class Action(NamedTuple):
    summary: str
    handle: Callable[[Namespace, Output], int]
    option_groups: Sequence[Callable[[ArgumentParser], None]] = ()


def add_actions(parser: ArgumentParser, actions: Mapping[str, Action]) -> None:
    subparsers = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, action in actions.items():
        own = subparsers.add_parser(
            name, help=action.summary, description=as_sentence(action.summary), allow_abbrev=False
        )
        set_handler(own, action.handle, action.option_groups)


def set_handler(
    parser: ArgumentParser,
    handle: Callable[[Namespace, Output], int],
    option_groups: Sequence[Callable[[ArgumentParser], None]],
) -> None:
    parser.set_defaults(handle=handle)
    for add_options in (*option_groups, shared.add_common):
        add_options(parser)


def as_sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."

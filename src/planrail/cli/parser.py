"""The list of commands, and their parser. With argparse, which adds almost nothing to start-up."""

import argparse
import re
from collections.abc import Container
from importlib import import_module
from typing import Any, NoReturn

from planrail.cli.actions import add_actions, as_sentence, set_handler
from planrail.errors import InputError
from planrail.text import suggest

_EPILOG = """\
start here:
  planrail init
  planrail run --achieve "published(notes)"

exit status:
  0 succeeded or valid        1 failed, invalid or refused   2 bad usage or an unreadable file
  3 waiting for a person      4 another process is driving the run
"""
# Each has a module of its name in `commands`.
COMMANDS = {
    "init": "write a working starter project",
    "tools": "list the tools, with their risk",
    "check": "check a plan, and run nothing",
    "plan": "make and check a plan, and run nothing",
    "run": "plan, check and run",
    "chat": "talk with the agent",
    "solve": "solve PDDL, or a constraint problem",
    "schedule": "order a plan's steps under limits and a deadline",
    "export": "write the tools, facts and goal facts as PDDL",
    "approve": "approve requests, and resume",
    "reject": "reject requests, and resume",
    "answer": "answer a question, and resume",
    "resolve": "say whether a call took effect, and resume",
    "lift": "take back a rejection in a conversation",
    "signal": "send an event to the runs that wait for it",
    "amend": "change a run's goal, constraints or budget",
    "resume": "continue a run",
    "retry": "take over what a failed run did, and do the rest",
    "cancel": "stop a run; nothing is undone",
    "rollback": "undo what an ended run, or a conversation, did",
    "status": "show a run",
    "log": "print a run's events",
    "list": "list runs, newest first",
    "replay": "rebuild a run from its journal, or try another planner on it",
    "graph": "draw a run or a plan",
    "eval": "compare planners on a suite of cases",
    "case": "write a run as a case to evaluate planners on",
    "bundle": "freeze a version of the planner, and evaluate it",
    "rollout": "try a bundle in shadow or as a canary, promote it or roll it back",
    "dataset": "write verified runs as training data",
    "train": "fine-tune a planner's model, or train it on rewards",
    "memories": "list the lessons and plans that planners remember",
    "forget": "delete lessons or plans from memory",
    "serve": "serve the HTTP API and the console",
    "token": "create, list or revoke the service's tokens",
    "mcp": "serve MCP for another agent, or gate the tools of MCP servers",
    "worker": "drive the runs and make the calls that Temporal hands out",
    "copy": "move a SQLite store's runs to PostgreSQL",
    "archive": "export runs to a file",
    "prune": "delete ended runs and idle conversations",
    "schema": "print the JSON Schema of a plan, for editors",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = f"See: {self.prog} --help"
        if wrong := re.search(r"invalid choice: '(.*?)' \(choose from (.*)\)", message):
            message, hint = f'there is no "{wrong[1]}"', suggest(wrong[1], re.findall(r"[\w-]+", wrong[2]))
        raise InputError(f"{self.prog}: {message}.", hint)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print(f"planrail {version('planrail')}")
        parser.exit()


def build_parser(load: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the commands in `load` get their options, since importing every command's module takes a second."""
    parser = _Parser(
        "planrail",
        description="Turn a goal into a checked plan, have its risky steps approved, and run it.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=as_sentence(summary), allow_abbrev=False)
        if name in load:
            module = import_module(f"planrail.cli.commands.{name}")
            if hasattr(module, "ACTIONS"):
                add_actions(command, module.ACTIONS)
            else:
                set_handler(command, module.handle, [module.add_options])
    return parser

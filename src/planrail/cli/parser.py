"""The list of commands, and their parser. With argparse, which adds almost nothing to start-up."""

import argparse
import re
from collections.abc import Container
from importlib import import_module
from typing import Any, NoReturn

from planrail.cli.actions import add_actions, as_sentence, set_handler
from planrail.errors import InputError
from planrail.text import suggest

_INTRODUCTION = """\
Planrail checks an LLM agent's tool calls and plans, has people approve the risky ones, and runs them durably.

start here:
  guard your own agent         planrail init --starter pydantic-ai   (or langchain, openai-agents, mcp)
  chat with Planrail's agent   planrail init --starter chat
  run a plan                   planrail init
"""
_EPILOG = """\
Each command has its own --help.

exit status:
  0 succeeded or valid        1 failed, invalid or refused   2 bad usage or an unreadable file
  3 waiting for a person      4 another process is driving the run
"""
# By what a user wants to do. Each command has a module of its name in `commands`.
_GROUPS = {
    "set up": {
        "init": "write a working starter project",
        "tools": "list the tools, with their risk",
        "schema": "print the JSON Schema of a plan, for editors",
    },
    "run or guard an agent": {
        "chat": "talk with Planrail's agent",
        "mcp": "gate an MCP client's tool calls, or let an agent submit plans",
    },
    "check and run plans": {
        "check": "check a plan, and run nothing",
        "plan": "make and check a plan, and run nothing",
        "run": "plan, check and run",
    },
    "answer what waits for a person": {
        "approve": "approve requests, and resume",
        "reject": "reject requests, and resume",
        "answer": "answer a question, and resume",
        "resolve": "say whether a call took effect, and resume",
        "lift": "take back a rejection in a conversation",
    },
    "see what happened": {
        "list": "list runs, newest first",
        "status": "show a run",
        "log": "print a run's events",
        "graph": "draw a run or a plan",
        "replay": "rebuild a run from its journal, or try another planner on it",
    },
    "continue, stop or undo a run": {
        "resume": "continue a run",
        "signal": "send an event to the runs that wait for it",
        "amend": "change a run's goal, constraints or budget",
        "retry": "take over what a failed run did, and do the rest",
        "cancel": "stop a run; nothing is undone",
        "rollback": "undo what an ended run, or a conversation, did",
    },
    "serve a team, and keep the store": {
        "serve": "serve the console and the HTTP API",
        "token": "create, list or revoke the service's tokens",
        "worker": "drive the runs and make the calls that Temporal hands out",
        "copy": "move a SQLite store's runs to PostgreSQL",
        "archive": "export runs to a file",
        "prune": "delete ended runs and idle conversations",
    },
    "solve planning and constraint problems": {
        "solve": "solve PDDL, or a constraint problem",
        "schedule": "order a plan's steps under limits and a deadline",
        "export": "write the tools, facts and goal facts as PDDL",
    },
    "evaluate and improve planners": {
        "eval": "compare planners on a suite of cases",
        "case": "write a run as a case to evaluate planners on",
        "bundle": "freeze a version of the planner, and evaluate it",
        "rollout": "try a bundle in shadow or as a canary, promote it or roll it back",
        "dataset": "write verified runs as training data",
        "train": "fine-tune a planner's model, or train it on rewards",
        "memories": "list the lessons and plans that planners remember",
        "forget": "delete lessons or plans from memory",
    },
}
COMMANDS = {name: summary for group in _GROUPS.values() for name, summary in group.items()}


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


def _grouped_commands() -> str:
    """argparse can show commands only as one list."""
    lines = []
    for title, group in _GROUPS.items():
        lines += [f"{title}:", *(f"    {name:<10}{summary}" for name, summary in group.items()), ""]
    return "\n".join(lines)


def build_parser(load: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the commands in `load` get their options, since importing every command's module takes a second."""
    parser = _Parser(
        "planrail",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=f"{_INTRODUCTION}\n{_grouped_commands()}",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(prog=parser.prog, metavar="COMMAND", required=True, help=argparse.SUPPRESS)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, description=as_sentence(summary), allow_abbrev=False)
        if name in load:
            module = import_module(f"planrail.cli.commands.{name}")
            if hasattr(module, "ACTIONS"):
                add_actions(command, module.ACTIONS)
            else:
                set_handler(command, module.handle, [module.add_options])
    return parser

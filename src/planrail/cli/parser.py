"""The commands. With argparse, which adds almost nothing to start-up."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from planrail.cli import options as o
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
_BUNDLE: dict[str, Sequence[Any]] = {
    "create": ("freeze the configured planner, model and settings", o.bundle_name, o.bundling, o.planner, o.person),
    "evaluate": ("run its suite, beside the live bundle; rolling it out needs a pass", o.bundle_name, o.trials),
    "list": ("list the bundles",),
    "show": ("show all that a bundle holds, and its evaluations", o.bundle_name),
}
_ROLLOUT: dict[str, Sequence[Any]] = {
    "status": ("show what is live and on trial, how their runs went, and the last moves",),
    "shadow": ("have a bundle decide beside the live planner, with no effect", o.bundle_name, o.shadow, o.person),
    "report": ("compare a bundle's decisions in shadow with the live ones", o.bundle_name),
    "stop": ("end the shadow", o.person),
    "canary": ("give a bundle a stable share of new runs", o.bundle_name, o.canary, o.person),
    "promote": ("give a bundle all new runs", o.bundle_name, o.person),
    "rollback": ("withdraw the canary, or the live bundle", o.bundle_name, o.force, o.person),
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


def build_parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """Given the name of the command to come, it leaves out the shared options of the others, to start sooner."""
    parser = _Parser(
        "planrail",
        description="Turn a goal into a checked plan, have its risky steps approved, and run it.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(to: Any, name: str, handler: str, summary: str, groups: Sequence[Any], *, is_wanted: bool) -> Any:
        described = f"{summary[0].upper()}{summary[1:]}."
        added = to.add_parser(name, help=summary, description=described, allow_abbrev=False, add_help=is_wanted)
        added.set_defaults(handler=f"{handler}_command")
        for group in groups if is_wanted else ():
            group(added)
        return added

    def command(name: str, module: str, summary: str, *groups: Any) -> Any:
        return add(
            commands, name, f"{module}:{name}", summary, (*groups, o.everywhere), is_wanted=wanted in (None, name)
        )

    def family(name: str, module: str, summary: str, actions: dict[str, Sequence[Any]]) -> None:
        """Each action has its summary, and then its groups of options."""
        added = add(commands, name, "", summary, (), is_wanted=(is_wanted := wanted in (None, name)))
        own = added.add_subparsers(title="actions", metavar="ACTION", required=True)
        for action, (said, *groups) in actions.items() if is_wanted else ():
            add(own, action, f"{module}:{action}", said, (*groups, o.everywhere), is_wanted=True)

    command("init", "init", "write a working starter project").add_argument("folder", nargs="?", default=".")
    command("tools", "check", "list the tools, with their risk", o.tools, o.requester)
    check = command("check", "check", "check a plan, and run nothing", o.tools, o.situation)
    check.add_argument("plan", metavar="PLAN", help="or, for PDDL: DOMAIN.pddl [PROBLEM.pddl [PLAN]]")
    check.add_argument("more", nargs="*", help=argparse.SUPPRESS)
    plan = command(
        "plan", "check", "make and check a plan, and run nothing", o.goal, o.tools, o.situation, o.planner, o.bundle
    )
    plan.add_argument("-o", "--output", metavar="FILE", help="save the plan, as JSON or YAML")
    run = command("run", "run", "plan, check and run", o.goal, o.tools, o.situation, o.planner, o.bundle, o.temporal)
    run.add_argument("--plan", metavar="FILE", help="run this plan")
    run.add_argument("--dry-run", action="store_true", help="predict each step, and call no tool")
    command("solve", "solve", "solve PDDL, or a constraint problem", o.solving)
    command("schedule", "solve", "order a plan's steps under limits and a deadline", o.scheduling, o.tools, o.situation)
    export = command("export", "solve", "write the tools, facts and goal facts as PDDL", o.tools, o.situation)
    export.add_argument("folder", metavar="FOLDER", help="for domain.pddl and problem.pddl")

    approve = command("approve", "run", "approve requests, and go on", o.requests, o.answerer, o.resuming)
    approve.add_argument("--set", **o.many("K=V", "change an argument, or a limit; it is checked again"))
    reject = command("reject", "run", "reject requests, and go on", o.requests, o.answerer, o.resuming)
    reject.add_argument("--comment", metavar="TEXT", help="say why")
    command("answer", "run", "answer a question, and go on", o.request, o.person, o.resuming).add_argument(
        "text", metavar="TEXT"
    )
    resolve = command("resolve", "run", "say whether a call took effect, and go on", o.request, o.person, o.resuming)
    outcome = resolve.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--happened", action="store_true")
    outcome.add_argument("--not-happened", action="store_true", help="the call is made again")
    resolve.add_argument("--result", metavar="JSON", help="what the call returned")
    amend = command("amend", "run", "change a run's goal, constraints or budget", o.run, o.person, o.resuming)
    amend.add_argument("--goal", metavar="TEXT", help="replace the goal")
    amend.add_argument("--achieve", dest="new_facts", **o.many("FACT", "replace the goal facts"))
    amend.add_argument("--constraint", metavar="TEXT", help="add a constraint")
    amend.add_argument("--budget", **o.many("K=V", "change a limit"))
    command("resume", "run", "carry a run on", o.run, o.tools, o.planner, o.temporal)
    command("cancel", "run", "stop a run; nothing is undone", o.run, o.person)
    command("rollback", "run", "undo what an ended run did", o.run, o.person, o.tools, o.temporal)

    command("status", "status", "show a run", o.run)
    command("log", "status", "tell a run's story", o.run).add_argument(
        "--step", metavar="ID", help="only this step, with its whole result"
    )
    command("list", "status", "list runs, newest first").add_argument("--limit", type=int, default=50, metavar="N")
    command(
        "replay",
        "replay",
        "rebuild a run from its journal, or try another planner on it",
        o.run,
        o.replaying,
        o.planner,
        o.tools,
    )
    graph = command("graph", "graph", "draw a run or a plan", o.tools)
    graph.add_argument("subject", metavar="RUN_OR_PLAN")
    graph.add_argument("--format", choices=["text", "mermaid", "svg"], help="by default, from -o's ending, or text")
    graph.add_argument("--search", action="store_true", help="draw the run's last search tree, not its plan")
    graph.add_argument("-o", "--output", metavar="FILE")
    command("eval", "eval", "compare planners on a suite of cases", o.comparison, o.trials)
    case = command("case", "eval", "write a run as a case to evaluate planners on", o.run)
    case.add_argument("-o", "--output", metavar="FILE", help="default: cases/RUN.yaml")
    family("bundle", "bundle", "freeze a version of the planner, and evaluate it", _BUNDLE)
    family("rollout", "rollout", "try a bundle in shadow or as a canary, promote it or roll it back", _ROLLOUT)
    command("dataset", "train", "write verified runs as training data", o.dataset, o.planner)
    command("train", "train", "fine-tune a planner's model, or train it on rewards", o.training)
    command("memories", "memories", "list the lessons and plans that planners remember")
    forget = command("forget", "memories", "delete lessons or plans from memory")
    forget.add_argument("memory", metavar="ID", nargs="*")
    forget.add_argument("--all", action="store_true")
    serve = command("serve", "serve", "serve the HTTP API and the console", o.tools, o.planner, o.temporal)
    serve.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes any free one")
    serve.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1")
    command("token", "token", "create, list or revoke the service's tokens", o.token)
    mcp = command("mcp", "serve", "serve MCP on stdio, for another agent", o.tools, o.planner, o.temporal)
    mcp.add_argument("--as", dest="person", metavar="NAME", help="the agent's name (default: mcp)")
    mcp.add_argument("--tenant", default="default", metavar="NAME", help="whose inbox its requests go to")
    command(
        "worker", "serve", "drive the runs and make the calls that Temporal hands out", o.tools, o.planner, o.worker
    )
    command("copy", "archive", "move a SQLite store's runs to PostgreSQL").add_argument("target", metavar="URL")
    command("archive", "archive", "export runs to a file", o.archive, o.old_runs)
    command("prune", "archive", "delete ended runs", o.old_runs, o.pruning)
    command("schema", "check", "print the JSON Schema of a plan, for editors")
    return parser

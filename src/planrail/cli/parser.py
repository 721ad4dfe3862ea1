"""The commands and their options. With argparse, which adds almost nothing to start-up."""

import argparse
import re
from typing import Any, NoReturn

from planrail.errors import InputError
from planrail.text import suggest

_PLANNERS = (
    "auto (the default), direct, goal, plan, react, rolling, hierarchical, hybrid, saved, solver, constraints, tree, "
    "lats, saycan"
)
_EPILOG = """\
start here:
  planrail init
  planrail run --achieve "published(notes)"

exit status:
  0 succeeded or valid        1 failed, invalid or refused   2 bad usage or an unreadable file
  3 waiting for a person      4 another process is driving the run
"""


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

    def command(name: str, module: str, summary: str, *groups: Any) -> argparse.ArgumentParser:
        is_wanted = wanted in (None, name)
        described = f"{summary[0].upper()}{summary[1:]}."
        added = commands.add_parser(name, help=summary, description=described, allow_abbrev=False, add_help=is_wanted)
        added.set_defaults(handler=f"{module}:{name}_command")
        for group in (*groups, _everywhere) if is_wanted else ():
            group(added)
        return added

    command("init", "starter", "write a working starter project").add_argument("folder", nargs="?", default=".")
    command("tools", "checking", "list the tools, with their risk", _tools, _requester)
    check = command("check", "checking", "check a plan, and run nothing", _tools, _situation)
    check.add_argument("plan", metavar="PLAN", help="or, for PDDL: DOMAIN.pddl [PROBLEM.pddl [PLAN]]")
    check.add_argument("more", nargs="*", help=argparse.SUPPRESS)
    plan = command("plan", "checking", "make and check a plan, and run nothing", _goal, _tools, _situation, _planner)
    plan.add_argument("-o", "--output", metavar="FILE", help="save the plan, as JSON or YAML")
    run = command("run", "driving", "plan, check and run", _goal, _tools, _situation, _planner, _temporal)
    run.add_argument("--plan", metavar="FILE", help="run this plan")
    run.add_argument("--dry-run", action="store_true", help="predict each step, and call no tool")
    command("solve", "solving", "solve PDDL, or a constraint problem", _solving)
    command("schedule", "solving", "order a plan's steps under limits and a deadline", _scheduling, _tools, _situation)
    export = command("export", "solving", "write the tools, facts and goal facts as PDDL", _tools, _situation)
    export.add_argument("folder", metavar="FOLDER", help="for domain.pddl and problem.pddl")

    approve = command("approve", "driving", "approve requests, and go on", _requests, _answerer, _resuming)
    approve.add_argument("--set", **_many("K=V", "change an argument, or a limit; it is checked again"))
    reject = command("reject", "driving", "reject requests, and go on", _requests, _answerer, _resuming)
    reject.add_argument("--comment", metavar="TEXT", help="say why")
    command("answer", "driving", "answer a question, and go on", _request, _person, _resuming).add_argument(
        "text", metavar="TEXT"
    )
    resolve = command("resolve", "driving", "say whether a call took effect, and go on", _request, _person, _resuming)
    outcome = resolve.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--happened", action="store_true")
    outcome.add_argument("--not-happened", action="store_true", help="the call is made again")
    resolve.add_argument("--result", metavar="JSON", help="what the call returned")
    amend = command("amend", "driving", "change a run's goal, constraints or budget", _run, _person, _resuming)
    amend.add_argument("--goal", metavar="TEXT", help="replace the goal")
    amend.add_argument("--achieve", dest="new_facts", **_many("FACT", "replace the goal facts"))
    amend.add_argument("--constraint", metavar="TEXT", help="add a constraint")
    amend.add_argument("--budget", **_many("K=V", "change a limit"))
    command("resume", "driving", "carry a run on", _run, _tools, _planner, _temporal)
    command("cancel", "driving", "stop a run; nothing is undone", _run, _person)
    command("rollback", "driving", "undo what an ended run did", _run, _person, _tools, _temporal)

    command("status", "looking", "show a run", _run)
    command("log", "looking", "tell a run's story", _run).add_argument(
        "--step", metavar="ID", help="only this step, with its whole result"
    )
    command("list", "looking", "list runs, newest first").add_argument("--limit", type=int, default=50, metavar="N")
    command("replay", "looking", "check that a run's journal gives the same decisions again", _run)
    graph = command("graph", "drawing", "draw a run or a plan", _tools)
    graph.add_argument("subject", metavar="RUN_OR_PLAN")
    graph.add_argument("--format", choices=["text", "mermaid", "svg"], help="by default, from -o's ending, or text")
    graph.add_argument("--search", action="store_true", help="draw the run's last search tree, not its plan")
    graph.add_argument("-o", "--output", metavar="FILE")
    command("eval", "evaluating", "compare planners on a suite of cases", _comparison)
    command("dataset", "learning", "write verified runs as training data", _dataset, _planner)
    command("train", "learning", "fine-tune a planner's model, or train it on rewards", _training)
    command("memories", "remembering", "list the lessons and plans that planners remember")
    forget = command("forget", "remembering", "delete lessons or plans from memory")
    forget.add_argument("memory", metavar="ID", nargs="*")
    forget.add_argument("--all", action="store_true")
    serve = command("serve", "serving", "serve the HTTP API and the console", _tools, _planner, _temporal)
    serve.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes any free one")
    serve.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1")
    command("token", "tokens", "create, list or revoke the service's tokens", _token)
    mcp = command("mcp", "serving", "serve MCP on stdio, for another agent", _tools, _planner, _temporal)
    mcp.add_argument("--as", dest="person", metavar="NAME", help="the agent's name (default: mcp)")
    mcp.add_argument("--tenant", default="default", metavar="NAME", help="whose inbox its requests go to")
    command("worker", "serving", "drive the runs and make the calls that Temporal hands out", _tools, _planner, _worker)
    command("copy", "copying", "move a SQLite store's runs to PostgreSQL").add_argument("target", metavar="URL")
    command("schema", "checking", "print the JSON Schema of a plan, for editors")
    return parser


def _many(metavar: str, text: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar, "help": f"{text} (repeatable)"}


def _everywhere(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", metavar="PATH_OR_URL", help="where runs are kept (default: .planrail/)")
    parser.add_argument("--config", metavar="FILE", help="default: planrail.yaml")
    parser.add_argument("--json", action="store_true", help="one JSON document on stdout, all else on stderr")


def _goal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("goal", nargs="?", metavar="GOAL", help="the goal in words; needs --model")


def _run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")


def _request(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST")


def _requests(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST", nargs="+", help="one or more, of one run")


def _tools(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tools", **_many("FILE.py", "a file of @tool functions"))
    parser.add_argument("--debug", action="store_true", help="print the traceback when a tool raises")
    parser.add_argument("--mcp", **_many("FILE.json", "a file of MCP servers"))


def _situation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", **_many("K=V", "an input"))
    parser.add_argument("--inputs", metavar="FILE", help="inputs, as JSON or YAML")
    parser.add_argument("--fact", **_many("FACT", "a fact that holds at the start"))
    parser.add_argument("--achieve", **_many("FACT", "a fact that must hold at the end"))
    _requester(parser)


def _model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="such as openai:gpt-6.1-sol or ollama:qwen3")


def _planner(parser: argparse.ArgumentParser) -> None:
    _model(parser)
    parser.add_argument("--planner", metavar="NAME", help=f"{_PLANNERS}, or one of your own")


def _temporal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--temporal", metavar="HOST:PORT", help="a Temporal server, whose workers drive the runs")


def _worker(parser: argparse.ArgumentParser) -> None:
    _temporal(parser)
    parser.add_argument("--queue", **_many("NAME", 'take calls from it; "default", the default, also drives runs'))
    parser.add_argument("--slots", type=int, default=50, metavar="N", help="runs at once, and calls for each queue")
    parser.add_argument(
        "--upgrade", action="store_true", help="take runs that were checked against other tool versions"
    )


def _comparison(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="FILE.py, bfcl:FOLDER, nestful:FOLDER or tau2-retail:FOLDER")
    _model(parser)
    compared = f"{_PLANNERS}, one of your own, workflow, or NAME+retry; the first is the baseline"
    parser.add_argument("--planner", dest="planners", **_many("NAME", compared))
    parser.add_argument("--repeats", type=int, default=1, metavar="K", help="trials of each case, for pass^k")
    parser.add_argument("--only", **_many("PATTERN", "only the cases or groups that match"))
    parser.add_argument("--first", type=int, metavar="N", help="only N cases of each group")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="leave out the first N of each group")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="trials at once")
    parser.add_argument("--out", metavar="FOLDER", help="for trials and reports (default: .planrail/eval/SUITE)")
    parser.add_argument("--restart", action="store_true", help="discard the trials already there")
    parser.add_argument("--all", action="store_true", help="print every measure")


def _dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--suite", metavar="SUITE", help="take a planner's passing trials of it, not the store's runs")
    parser.add_argument("--exclude", **_many("SUITE", "leave out every goal that this suite has"))
    parser.add_argument("--test-share", type=float, default=0.1, metavar="S", help="of tasks (default: 0.1)")
    parser.add_argument("--tenant", metavar="NAME", help="whose runs, where the store has several tenants")


def _training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("method", choices=["sft", "rl"])
    parser.add_argument("source", metavar="DATASET_OR_SUITE", help="for sft, a dataset's folder; for rl, a suite")
    parser.add_argument("--base", required=True, metavar="MODEL", help="a folder, or a name on Hugging Face")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="for the adapter")
    parser.add_argument("--steps", type=int, metavar="N", help="default: one pass over the data")
    parser.add_argument("--batch", type=int, default=8, metavar="N", help="examples, or replies, in a step (8)")
    parser.add_argument("--learning-rate", type=float, metavar="R", help="default: 1e-3 for sft, 5e-5 for rl")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--short-prompt", action="store_true", help="have the model learn the format, not be told it")
    parser.add_argument("--only", **_many("PATTERN", "for rl: only the cases or groups that match"))


def _solving(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="DOMAIN.pddl PROBLEM.pddl, or PROBLEM.yaml")
    parser.add_argument("--optimal", action="store_true", help="for PDDL: find a best plan, not just any")
    parser.add_argument("--engine", choices=["auto", "built-in", "fast-downward"], default="auto", help="for PDDL")
    _seconds(parser)


def _scheduling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plan", metavar="PLAN")
    parser.add_argument("--limit", **_many("TOOL=N", "the most calls at once of a tool, or of a pattern"))
    parser.add_argument("--deadline", type=int, metavar="SECONDS", help="by the tools' durations")
    parser.add_argument("-o", "--output", metavar="FILE", help="save the plan, with the orderings added")
    _seconds(parser)


def _seconds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=30, metavar="S", help="for the solver (default: 30)")


def _token(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["create", "list", "revoke"])
    parser.add_argument("name", nargs="?", metavar="NAME", help="the person or program; revoke also takes an id")
    held = "runs:read, runs:start, runs:control, requests:answer, facts:assert, admin, or a tool's"
    parser.add_argument("--permission", **_many("NAME", held))
    parser.add_argument("--role", **_many("NAME", "a role that policy rules name"))
    parser.add_argument("--tenant", metavar="NAME", help='for create, "default" unless given')
    parser.add_argument("--days", type=float, metavar="N", help="until it expires (default: it does not)")


def _requester(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", help="on whose behalf (default: your login name)")


def _person(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", help="who you are (default: your login name)")


def _answerer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", required=True, help="who you are, for the record")


def _resuming(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-resume", action="store_true", help="only record it")
    _tools(parser)
    _planner(parser)
    _temporal(parser)

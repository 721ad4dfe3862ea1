"""The groups of options that commands take."""

import argparse
from typing import Any

from planrail.errors import InputError

_PLANNERS = (
    "auto (the default), direct, goal, plan, react, rolling, hierarchical, hybrid, saved, solver, constraints, tree, "
    "lats, saycan"
)
_SUITES = "FILE.py, a case file or a folder of them, generated:test, bfcl:FOLDER, nestful:FOLDER or tau2-retail:FOLDER"


def require_at_least(options: argparse.Namespace, **limits: float) -> None:
    for name, least in limits.items():
        if (given := getattr(options, name)) is not None and not least <= given < 2**31:
            raise InputError(f"--{name.replace('_', '-')} cannot be {given:g}.", f"Give {least:g} or more.")


def many(metavar: str, text: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar, "help": f"{text} (repeatable)"}


def everywhere(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", metavar="PATH_OR_URL", help="where runs are kept (default: .planrail/)")
    parser.add_argument("--config", metavar="FILE", help="default: planrail.yaml")
    parser.add_argument("--json", action="store_true", help="one JSON document on stdout, all else on stderr")


def goal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("goal", nargs="?", metavar="GOAL", help="the goal in words; needs --model")


def run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")


def request(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST")


def requests(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST", nargs="+", help="one or more, of one run")


def tools(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tools", **many("FILE.py", "a file of @tool functions"))
    parser.add_argument("--debug", action="store_true", help="print the traceback when a tool raises")
    parser.add_argument("--mcp", **many("FILE.json", "a file of MCP servers"))


def situation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", **many("K=V", "an input"))
    parser.add_argument("--inputs", metavar="FILE", help="inputs, as JSON or YAML")
    parser.add_argument("--fact", **many("FACT", "a fact that holds at the start"))
    parser.add_argument("--achieve", **many("FACT", "a fact that must hold at the end"))
    requester(parser)


def model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="such as openai:gpt-6.1-sol or ollama:qwen3")


def planner(parser: argparse.ArgumentParser) -> None:
    model(parser)
    parser.add_argument("--planner", metavar="NAME", help=f"{_PLANNERS}, or one of your own")


def temporal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--temporal", metavar="HOST:PORT", help="a Temporal server, whose workers drive the runs")


def worker(parser: argparse.ArgumentParser) -> None:
    temporal(parser)
    parser.add_argument("--queue", **many("NAME", 'take calls from it; "default", the default, also drives runs'))
    parser.add_argument("--slots", type=int, default=50, metavar="N", help="runs at once, and calls for each queue")
    parser.add_argument(
        "--upgrade", action="store_true", help="take runs that were checked against other tool versions"
    )


def comparison(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help=_SUITES)
    model(parser)
    compared = f"{_PLANNERS}, one of your own, workflow, or NAME+retry; the first is the baseline"
    parser.add_argument("--planner", dest="planners", **many("NAME", compared))
    parser.add_argument("--bundle", dest="bundles", **many("NAME", "a bundle, with its own model and settings"))
    parser.add_argument("--only", **many("PATTERN", "only the cases or groups that match"))
    parser.add_argument("--first", type=int, metavar="N", help="only N cases of each group")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="leave out the first N of each group")


def trials(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repeats", type=int, default=1, metavar="K", help="trials of each case, for pass^k")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="trials at once")
    parser.add_argument("--out", metavar="FOLDER", help="for trials and reports (default: under .planrail/eval)")
    parser.add_argument("--restart", action="store_true", help="discard the trials already there")
    parser.add_argument("--all", action="store_true", help="print every measure")


def dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--suite", metavar="SUITE", help="take a planner's passing trials of it, not the store's runs")
    parser.add_argument("--exclude", **many("SUITE", "leave out every goal that this suite has"))
    parser.add_argument("--test-share", type=float, default=0.1, metavar="S", help="of tasks (default: 0.1)")
    parser.add_argument("--tenant", metavar="NAME", help="whose runs, where the store has several tenants")


def training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("method", choices=["sft", "rl"])
    parser.add_argument("source", metavar="DATASET_OR_SUITE", help="for sft, a dataset's folder; for rl, a suite")
    parser.add_argument("--base", required=True, metavar="MODEL", help="a folder, or a name on Hugging Face")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="for the adapter")
    parser.add_argument("--steps", type=int, metavar="N", help="default: one pass over the data")
    parser.add_argument("--batch", type=int, default=8, metavar="N", help="examples, or replies, in a step (8)")
    parser.add_argument("--learning-rate", type=float, metavar="R", help="default: 1e-3 for sft, 5e-5 for rl")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--short-prompt", action="store_true", help="have the model learn the format, not be told it")
    parser.add_argument("--only", **many("PATTERN", "for rl: only the cases or groups that match"))


def solving(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="DOMAIN.pddl PROBLEM.pddl, or PROBLEM.yaml")
    parser.add_argument("--optimal", action="store_true", help="for PDDL: find a best plan, not just any")
    parser.add_argument("--engine", choices=["auto", "built-in", "fast-downward"], default="auto", help="for PDDL")
    seconds(parser)


def scheduling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plan", metavar="PLAN")
    parser.add_argument("--limit", **many("TOOL=N", "the most calls at once of a tool, or of a pattern"))
    parser.add_argument("--deadline", type=int, metavar="SECONDS", help="by the tools' durations")
    parser.add_argument("-o", "--output", metavar="FILE", help="save the plan, with the orderings added")
    seconds(parser)


def seconds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=30, metavar="S", help="for the solver (default: 30)")


def token(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["create", "list", "revoke"])
    parser.add_argument("name", nargs="?", metavar="NAME", help="the person or program; revoke also takes an id")
    held = "runs:read, runs:start, runs:control, requests:answer, facts:assert, admin, or a tool's"
    parser.add_argument("--permission", **many("NAME", held))
    parser.add_argument("--role", **many("NAME", "a role that policy rules name"))
    parser.add_argument("--tenant", metavar="NAME", help='for create, "default" unless given')
    parser.add_argument("--days", type=float, metavar="N", help="until it expires (default: it does not)")


def requester(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", help="on whose behalf (default: your login name)")


def person(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", help="who you are (default: your login name)")


def answerer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", required=True, help="who you are, for the record")


def resuming(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-resume", action="store_true", help="only record it")
    tools(parser)
    planner(parser)
    temporal(parser)


def bundle(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bundle", metavar="NAME", help="plan with this bundle, whatever is rolled out")


def bundle_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="BUNDLE")


def bundling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", required=True, metavar="SUITE", help=f"that it must pass: {_SUITES}")
    parser.add_argument("--pass-rate", type=float, default=0.8, metavar="S", help="of the suite's cases (default: 0.8)")


def shadow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--share", type=float, metavar="PERCENT", help="of runs (default: 100)")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="its own, for each run (default: 50000)")
    parser.add_argument("--max-cost", type=float, metavar="C", help="its own, for each run")
    parser.add_argument("--max-seconds", type=float, metavar="S", help="its own, for each run (default: 60)")


def canary(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--share", type=float, metavar="PERCENT", help="of agents or tenants (default: 10)")
    parser.add_argument("--by", choices=["agent", "tenant"], help="default: agent")
    limits = parser.add_argument_group("limits, past which it is rolled back")
    for name, default in (("failure-rate", 0.3), ("loop-rate", 0.1), ("wrong-tool-rate", 0.2)):
        limits.add_argument(f"--max-{name}", type=float, metavar="S", help=f"a share of its runs (default: {default})")
    limits.add_argument("--max-cost", type=float, metavar="C", help="the mean for a run")
    limits.add_argument("--max-tokens", type=int, metavar="N", help="the mean for a run")
    limits.add_argument("--min-runs", type=int, metavar="N", help="shares are of at least this many (default: 10)")


def replaying(parser: argparse.ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    against = "put its questions to that bundle, or with no name to the configured planner; this calls their model"
    how.add_argument("--against", nargs="?", const="", metavar="BUNDLE", help=against)
    how.add_argument("--decision", type=int, metavar="N", help="show what the planner had, and said, for that one")


def old_runs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="*", help="only these")
    parser.add_argument("--older-than", type=float, metavar="DAYS", help="only runs that last changed before then")
    parser.add_argument("--tenant", metavar="NAME", help="only that tenant's runs")


def archive(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="NAME.db, which opens as a store, or NAME.jsonl")


def pruning(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--archive", metavar="FILE", help="write them to NAME.db or NAME.jsonl first")
    parser.add_argument("--dry-run", action="store_true", help="only count them")


def force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="even if the bundle before it cannot be loaded here")

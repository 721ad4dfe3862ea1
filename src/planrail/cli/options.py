"""The options that several commands share, and checks of their values."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

from planrail.errors import InputError

PLANNERS = (
    "auto (the default), agent, direct, goal, plan, react, rolling, hierarchical, hybrid, saved, solver, constraints, "
    "tree, lats, saycan"
)


SUITES = "FILE.py, a case file or a folder of them, generated:test, bfcl:FOLDER, nestful:FOLDER or tau2-retail:FOLDER"


def many(metavar: str, text: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar, "help": f"{text} (repeatable)"}


def add_common(parser: ArgumentParser) -> None:
    parser.add_argument("--store", metavar="PATH_OR_URL", help="where runs are kept (default: .planrail/)")
    parser.add_argument("--config", metavar="FILE", help="default: planrail.yaml")
    parser.add_argument("--json", action="store_true", help="one JSON document on stdout, all else on stderr")


def add_goal(parser: ArgumentParser) -> None:
    parser.add_argument("goal", nargs="?", metavar="GOAL", help="the goal in words; needs --model")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")


def add_request(parser: ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST")


def add_requests(parser: ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST", nargs="+", help="one or more, of one run")


def add_tools(parser: ArgumentParser) -> None:
    parser.add_argument("--tools", **many("FILE.py", "a file of @tool functions"))
    parser.add_argument("--debug", action="store_true", help="print the traceback when a tool raises")
    parser.add_argument("--mcp", **many("FILE.json", "a file of MCP servers"))


def add_situation(parser: ArgumentParser) -> None:
    parser.add_argument("--input", **many("K=V", "an input"))
    parser.add_argument("--inputs", metavar="FILE", help="inputs, as JSON or YAML")
    parser.add_argument("--fact", **many("FACT", "a fact that holds at the start"))
    parser.add_argument("--achieve", **many("FACT", "a fact that must hold at the end"))
    add_requester(parser)


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="such as openai:gpt-6.1-sol or ollama:qwen3")


def add_planner(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--planner", metavar="NAME", help=f"{PLANNERS}, or one of your own")


def add_temporal(parser: ArgumentParser) -> None:
    parser.add_argument("--temporal", metavar="HOST:PORT", help="a Temporal server, whose workers drive the runs")


def add_trials(parser: ArgumentParser) -> None:
    parser.add_argument("--repeats", type=int, default=1, metavar="K", help="trials of each case, for pass^k")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="trials at once")
    parser.add_argument("--out", metavar="FOLDER", help="for trials and reports (default: under .planrail/eval)")
    parser.add_argument("--restart", action="store_true", help="discard the trials already there")
    parser.add_argument("--all", action="store_true", help="print every measure")


def add_solver_seconds(parser: ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=30, metavar="S", help="for the solver (default: 30)")


def add_requester(parser: ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", help="on whose behalf (default: your login name)")


def add_person(parser: ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", help="who you are (default: your login name)")


def add_approver(parser: ArgumentParser) -> None:
    parser.add_argument("--as", dest="person", metavar="NAME", required=True, help="who you are, for the record")


def add_resuming(parser: ArgumentParser) -> None:
    parser.add_argument("--no-resume", action="store_true", help="only record it")
    add_tools(parser)
    add_planner(parser)
    add_temporal(parser)


def add_bundle(parser: ArgumentParser) -> None:
    parser.add_argument("--bundle", metavar="NAME", help="plan with this bundle, whatever is rolled out")


def add_bundle_name(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="BUNDLE")


def add_run_filter(parser: ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="*", help="only these")
    parser.add_argument("--older-than", type=float, metavar="DAYS", help="only runs that last changed before then")
    parser.add_argument("--tenant", metavar="NAME", help="only that tenant's runs")


def require_at_least(options: Namespace, **limits: float) -> None:
    for name, least in limits.items():
        if (given := getattr(options, name)) is not None and not least <= given < 2**31:
            raise InputError(f"--{name.replace('_', '-')} cannot be {given:g}.", f"Give {least:g} or more.")


def require_plan_format(output: str | None) -> None:
    if output and not output.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"Cannot tell the format of {output}.", "End it in .yaml or .json.")


def pairs(words: Iterable[str], option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise InputError(f'{option} "{word}" is not a name and a value.', f"Write {option} name=value.")
        if found.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} two values.", f'For a list, write {option} \'{name}=["a", "b"]\'.')
    return found


def acting_person(options: Namespace) -> str:
    """The name given with --as, or else the login name."""
    import getpass

    try:
        return getattr(options, "person", None) or getpass.getuser()
    except (KeyError, OSError):
        return "anonymous"

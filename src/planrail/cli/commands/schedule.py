"""`planrail schedule`: orders a plan's steps under limits and a deadline."""

from argparse import ArgumentParser, Namespace

from planrail.checks.plan import check
from planrail.cli import options as shared
from planrail.cli.options import pairs, require_plan_format
from planrail.cli.ui.diagnostics import show_diagnostics
from planrail.cli.ui.output import Output
from planrail.cli.ui.solutions import STATUS_STYLES, exit_status
from planrail.cli.workspace import load_workspace, situation_of
from planrail.errors import InputError
from planrail.solvers import schedule_plan


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("plan", metavar="PLAN")
    parser.add_argument("--limit", **shared.many("TOOL=N", "the most calls at once of a tool, or of a pattern"))
    parser.add_argument("--deadline", type=int, metavar="SECONDS", help="by the tools' durations")
    parser.add_argument("-o", "--output", metavar="FILE", help="save the plan, with the orderings added")
    shared.add_solver_seconds(parser)
    shared.add_tools(parser)
    shared.add_situation(parser)


def handle(options: Namespace, out: Output) -> int:
    workspace, limits = load_workspace(options), pairs(options.limit, "--limit")
    workspace.require_tools()
    require_plan_format(options.output)
    if wrong := [text for text in limits.values() if not text.isdecimal()]:
        raise InputError(f'A limit cannot be "{wrong[0]}".', "Give a whole number, as in --limit build=2.")
    most = {pattern: int(text) for pattern, text in limits.items()}
    catalog = workspace.catalog()
    errors = check(options.plan, catalog, **situation_of(options, workspace)).errors
    if errors := [error for error in errors if error.code != "missing_input"]:
        show_diagnostics(out, errors)
        out.document({"ok": False, "diagnostics": [error.to_dict() for error in errors]})
        return 1
    found = schedule_plan(options.plan, catalog, limits=most, deadline=options.deadline, seconds=options.seconds)
    out.line((STATUS_STYLES[found.status], found.status), f": about {found.seconds} s" if found.plan else "")
    out.table([[f"{start} s", id] for id, start in (found.starts or {}).items()], "  ")
    if found.conflict:
        out.line("These cannot all hold:")
        for text in found.conflict:
            out.line(f"- {text}")
    if found.plan and options.output:
        found.plan.save(options.output)
        out.line(f"Saved. Run it with: planrail run --plan {options.output}")
    out.document({**vars(found), "plan": found.plan and found.plan.to_dict()})
    return exit_status(found.status)

"""`planrail check`: checks a plan, or PDDL, and runs nothing."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import replace
from functools import cache
from pathlib import Path

from planrail.checks.plan import check
from planrail.cli import options as shared
from planrail.cli.ui.diagnostics import show_diagnostics
from planrail.cli.ui.output import Output
from planrail.cli.ui.preview import show_preview
from planrail.cli.workspace import load_workspace, situation_of
from planrail.compiler.plan_files import read_plan_file
from planrail.errors import InputError
from planrail.plans.definitions import tools_in
from planrail.plans.document import Plan
from planrail.text import count

_DOCUMENTS = (".yaml", ".yml", ".json")


def add_options(parser: ArgumentParser) -> None:
    shared.add_tools(parser)
    shared.add_situation(parser)
    parser.add_argument("plan", metavar="PLAN", help="or, for PDDL: DOMAIN.pddl [PROBLEM.pddl [PLAN]]")
    parser.add_argument("more", nargs="*", help=SUPPRESS)


def handle(options: Namespace, out: Output) -> int:
    if options.more or options.plan.lower().endswith(".pddl"):
        return _check_pddl([options.plan, *options.more], out)
    workspace = load_workspace(options)
    catalog = cache(workspace.catalog)
    file = read_plan_file(options.plan, catalog)
    if tools_in(file.value.get("steps")):
        workspace.require_tools()
    report = check(
        file,
        catalog(),
        policy=workspace.config.policy,
        budget=workspace.config.budget,
        **situation_of(options, workspace),
    )
    show_diagnostics(out, report.diagnostics)
    if report.ok and not out.as_json:
        show_preview(out, Plan.model_validate(file.value).to_dict(), report, mark_unsourced=False)
    verdict = "is valid" if report.ok else f"has {count(len(report.errors), 'error')}"
    out.line(("green" if report.ok else "red", f"{options.plan} {verdict}."))
    out.document(report.to_dict())
    return 0 if report.ok else 1


def _check_pddl(files: list[str], out: Output) -> int:
    from planrail.solvers import read_pddl
    from planrail.solvers.pddl.domain import read_domain
    from planrail.solvers.pddl.problem import forms_in, sequence_of

    if len(files) > 3 or files[0].lower().endswith(_DOCUMENTS):
        raise InputError("check takes one plan.", "For PDDL, write: planrail check DOMAIN.pddl PROBLEM.pddl PLAN")
    if len(files) < 3:
        if len(files) == 2:
            read_pddl(*map(Path, files))
        else:
            read_domain(forms_in(Path(files[0]), ""))
        out.line(("green", f"{' and '.join(files)} can be read."))
        out.document({"ok": True, "diagnostics": []})
        return 0
    problem, file = read_pddl(Path(files[0]), Path(files[1])), Path(files[2])
    plan, places = (file, {}) if file.suffix.lower() in _DOCUMENTS else sequence_of(problem, forms_in(file, ""))
    report = check(plan, problem.tools, facts=problem.facts, achieve=problem.achieve)
    placed = [replace(d, location=d.location or places.get(d.step or "", str(file))) for d in report.diagnostics]
    show_diagnostics(out, placed)
    verdict = "is valid" if report.ok else f"has {count(len(report.errors), 'error')}"
    out.line(("green" if report.ok else "red", f"{file} {verdict}."))
    out.document(replace(report, diagnostics=placed).to_dict())
    return 0 if report.ok else 1

"""Commands that use a solver: solve, schedule, export, and check on PDDL."""

from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path

from planrail.checks.plan import check
from planrail.cli.commands.check import require_plan_format
from planrail.cli.ui.output import Output
from planrail.cli.ui.preview import show_diagnostics
from planrail.errors import InputError, PlanrailError
from planrail.project.project import Project, pairs
from planrail.solvers import read_pddl, schedule_plan, solve, solve_constraints, write_pddl
from planrail.solvers.constraints.explanations import told
from planrail.solvers.constraints.format import read_problem
from planrail.solvers.pddl.domain import read_domain
from planrail.solvers.pddl.problem import action_text, forms_in, sequence_of
from planrail.text import count

_STYLES = {"optimal": "green", "feasible": "green", "unsolvable": "red", "unknown": "yellow"}
_DOCUMENTS = (".yaml", ".yml", ".json")


def _exit_status(status: str) -> int:
    return 0 if status in ("optimal", "feasible") else 1


def solve_command(options: Namespace, out: Output) -> int:
    files = options.files
    if len(files) == 2:
        return _solve_pddl(options, out)
    if len(files) > 2 or files[0].lower().endswith(".pddl"):
        raise InputError(f"solve cannot take {count(len(files), 'file')} of PDDL.", "Give DOMAIN.pddl PROBLEM.pddl.")
    solution = solve_constraints(problem := read_problem(files[0]), seconds=options.seconds)
    out.line((_STYLES[solution.status], solution.status))
    for line in told(problem, solution):
        out.line(line)
    out.document(asdict(solution))
    return _exit_status(solution.status)


def _solve_pddl(options: Namespace, out: Output) -> int:
    """The text is a plan file as it stands, since all else is a comment."""
    problem = read_pddl(*map(Path, options.files))
    situation = {"facts": problem.facts, "achieve": problem.achieve}
    found = solve(problem.tools, **situation, optimal=options.optimal, seconds=options.seconds, engine=options.engine)  # type: ignore[arg-type]
    actions = [action_text(*call) for call in found.calls]
    if found.cost is not None and not (report := check(problem.plan(actions), problem.tools, **situation)).ok:  # type: ignore[arg-type]
        raise PlanrailError(f"The solver's plan did not pass the check: {report.errors[0].message}")
    for action in actions:
        out.line(action)
    size = "" if found.cost is None else f": {count(len(actions), 'step')}, cost {found.cost:g}"
    out.line((_STYLES[found.status], f"; {found.status}{size}. {found.detail}".rstrip()))
    out.document(
        {"status": found.status, "plan": actions, "cost": found.cost, "engine": found.engine, "detail": found.detail}
    )
    return _exit_status(found.status)


def check_pddl(files: list[str], out: Output) -> int:
    if len(files) > 3 or files[0].lower().endswith(_DOCUMENTS):
        raise InputError("check takes one plan.", "For PDDL, write: planrail check DOMAIN.pddl PROBLEM.pddl PLAN")
    if len(files) < 3:
        read_pddl(*map(Path, files)) if files[1:] else read_domain(forms_in(Path(files[0]), ""))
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


def export_command(options: Namespace, out: Output) -> int:
    project, folder = Project(options), Path(options.folder)
    project.require_tools()
    given, catalog = project.situation(), project.catalog()
    if not any(spec.effects for spec in catalog.specs.values()):
        raise InputError("No tool has effects, so there is nothing to write.", "Declare effects=[…] on the tools.")
    texts = write_pddl(catalog, facts=given["facts"], achieve=given["achieve"], inputs=given["inputs"])
    files = [folder / "domain.pddl", folder / "problem.pddl"]
    if taken := [str(file) for file in files if file.exists()]:
        raise InputError(f"{taken[0]} exists already.", "Remove it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in zip(files, texts, strict=True):
        file.write_text(text, encoding="utf-8")
    out.line(f"Wrote {files[0]} and {files[1]}.")
    out.document({"domain": str(files[0]), "problem": str(files[1])})
    return 0


def schedule_command(options: Namespace, out: Output) -> int:
    project, limits = Project(options), pairs(options.limit, "--limit")
    project.require_tools()
    require_plan_format(options.output)
    if wrong := [text for text in limits.values() if not text.isdecimal()]:
        raise InputError(f'A limit cannot be "{wrong[0]}".', "Give a whole number, as in --limit build=2.")
    most = {pattern: int(text) for pattern, text in limits.items()}
    catalog = project.catalog()
    errors = check(options.plan, catalog, **project.situation()).errors
    if errors := [error for error in errors if error.code != "missing_input"]:
        show_diagnostics(out, errors)
        out.document({"ok": False, "diagnostics": [error.to_dict() for error in errors]})
        return 1
    found = schedule_plan(options.plan, catalog, limits=most, deadline=options.deadline, seconds=options.seconds)
    out.line((_STYLES[found.status], found.status), f": about {found.seconds} s" if found.plan else "")
    out.table([[f"{start} s", id] for id, start in (found.starts or {}).items()], "  ")
    for line in ["These cannot all hold:", *(f"- {text}" for text in found.conflict)] if found.conflict else ():
        out.line(line)
    if found.plan and options.output:
        found.plan.save(options.output)
        out.line(f"Saved. Run it with: planrail run --plan {options.output}")
    out.document({**vars(found), "plan": found.plan and found.plan.to_dict()})
    return _exit_status(found.status)

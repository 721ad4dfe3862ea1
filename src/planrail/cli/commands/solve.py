"""`planrail solve`: solves PDDL, or a constraint problem."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from planrail.checks.plan import check
from planrail.cli import options as shared
from planrail.cli.ui.output import Output
from planrail.cli.ui.solutions import STATUS_STYLES, exit_status
from planrail.errors import InputError, PlanrailError
from planrail.solvers import read_pddl, solve, solve_constraints
from planrail.solvers.constraints.explanations import told
from planrail.solvers.constraints.format import read_problem
from planrail.solvers.pddl.problem import action_text
from planrail.text import count


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="DOMAIN.pddl PROBLEM.pddl, or PROBLEM.yaml")
    parser.add_argument("--optimal", action="store_true", help="for PDDL: find a best plan, not just any")
    parser.add_argument("--engine", choices=["auto", "built-in", "fast-downward"], default="auto", help="for PDDL")
    shared.add_solver_seconds(parser)


def handle(options: Namespace, out: Output) -> int:
    files = options.files
    if len(files) == 2:
        return _solve_pddl(options, out)
    if len(files) > 2 or files[0].lower().endswith(".pddl"):
        raise InputError(f"solve cannot take {count(len(files), 'file')} of PDDL.", "Give DOMAIN.pddl PROBLEM.pddl.")
    solution = solve_constraints(problem := read_problem(files[0]), seconds=options.seconds)
    out.line((STATUS_STYLES[solution.status], solution.status))
    for line in told(problem, solution):
        out.line(line)
    out.document(asdict(solution))
    return exit_status(solution.status)


def _solve_pddl(options: Namespace, out: Output) -> int:
    """The text is a plan file as it is, since all else is a comment."""
    problem = read_pddl(*map(Path, options.files))
    situation = {"facts": problem.facts, "achieve": problem.achieve}
    found = solve(problem.tools, **situation, optimal=options.optimal, seconds=options.seconds, engine=options.engine)  # type: ignore[arg-type]
    actions = [action_text(*call) for call in found.calls]
    if found.cost is not None and not (report := check(problem.plan(actions), problem.tools, **situation)).ok:  # type: ignore[arg-type]
        raise PlanrailError(f"The solver's plan did not pass the check: {report.errors[0].message}")
    for action in actions:
        out.line(action)
    size = "" if found.cost is None else f": {count(len(actions), 'step')}, cost {found.cost:g}"
    out.line((STATUS_STYLES[found.status], f"; {found.status}{size}. {found.detail}".rstrip()))
    out.document(
        {"status": found.status, "plan": actions, "cost": found.cost, "engine": found.engine, "detail": found.detail}
    )
    return exit_status(found.status)

"""`planrail solve`: solves PDDL, or a constraint problem."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.ui.output import Output
from planrail.cli.ui.solutions import STATUS_STYLES, exit_status
from planrail.errors import InputError
from planrail.solvers import solve_constraints, solve_pddl
from planrail.solvers.constraints.explanations import told
from planrail.solvers.constraints.format import read_problem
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
    domain, problem = map(Path, options.files)
    found = solve_pddl(domain, problem, optimal=options.optimal, seconds=options.seconds, engine=options.engine)
    for action in found.plan:
        out.line(action)
    size = "" if found.cost is None else f": {count(len(found.plan), 'step')}, cost {found.cost:.15g}"
    out.line((STATUS_STYLES[found.status], f"; {found.status}{size}. {found.detail}".rstrip()))
    out.document(asdict(found))
    return exit_status(found.status)

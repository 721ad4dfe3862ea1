"""`planrail dataset`: writes verified runs as training data."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.store import open_journal
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.errors import InputError
from planrail.evaluation import suites
from planrail.evaluation.trial import rehearse
from planrail.journal.records import History
from planrail.learning.dataset import write_dataset
from planrail.project.experiments import conditions
from planrail.project.workspace import Workspace
from planrail.runtime.secrets import Secrets
from planrail.text import count


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--suite", metavar="SUITE", help="take a planner's passing trials of it, not the store's runs")
    parser.add_argument("--exclude", **shared.many("SUITE", "leave out every goal that this suite has"))
    parser.add_argument("--test-share", type=float, default=0.1, metavar="S", help="of tasks (default: 0.1)")
    parser.add_argument("--tenant", metavar="NAME", help="whose runs, where the store has several tenants")
    shared.add_planner(parser)


def handle(options: Namespace, out: Output) -> int:
    if not 0 <= options.test_share <= 1:
        raise InputError(f"--test-share cannot be {options.test_share}.", "Give a share from 0 to 1.")
    workspace = load_workspace(options)
    held_out = [case for suite in options.exclude for case in suites.load(suites.located(suite)).values()]
    histories = _demonstrated(options, workspace) if options.suite else _stored(options)
    folder = Path(options.folder).resolve()
    report = write_dataset(histories, folder, options.test_share, held_out, Secrets(workspace.config.secrets))
    out.document(report)
    has_examples = any(number for splits in report["examples"].values() for number in splits.values())
    if has_examples:
        out.line(f"From {count(report['runs'], 'verified run')}, in {options.folder}:")
        rows = report["examples"].items()
        out.table([[kind, *(f"{number:,} {split}" for split, number in splits.items())] for kind, splits in rows], "  ")
    else:
        out.line("Nothing was written. A run must succeed, with goal facts, criteria or an approval to vouch for it.")
    for what, number in report["left_out"].items():
        out.line(("dim", f"Left out: {count(number, what.removesuffix('s').replace('_', ' '))}"))
    return 0 if has_examples else 1


def _stored(options: Namespace) -> Iterator[History]:
    with open_journal(options) as journal:
        runs = [run for run in reversed(journal.runs()) if options.tenant in (None, run.tenant)]
        if len(tenants := sorted({run.tenant for run in runs})) > 1:
            raise InputError("A model could repeat one tenant's data to another.", f"Choose: --tenant {tenants[0]}")
        yield from (journal.read(run.id) for run in runs)


def _demonstrated(options: Namespace, workspace: Workspace) -> Iterator[History]:
    """Only trials that pass the case's own test."""
    trial_conditions, planner = conditions(workspace), options.planner or workspace.config.planner or "auto"
    for case in suites.load(suites.located(options.suite)).values():
        if (trial := rehearse(case, planner, trial_conditions)).success:
            yield trial.histories[-1]

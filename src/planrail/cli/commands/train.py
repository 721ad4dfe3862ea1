"""The `dataset` and `train` commands."""

import contextlib
import math
import shlex
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from planrail.cli.options import require_at_least
from planrail.cli.ui.output import Output
from planrail.errors import InputError
from planrail.evaluation import suites
from planrail.evaluation.trial import rehearse
from planrail.journal.journal import Journal
from planrail.journal.records import History
from planrail.learning import training
from planrail.learning.dataset import write_dataset
from planrail.models.local import PREFIX
from planrail.project.discovery import find_store
from planrail.project.project import Project
from planrail.runtime.secrets import Secrets
from planrail.text import count


def dataset_command(options: Namespace, out: Output) -> int:
    if not 0 <= options.test_share <= 1:
        raise InputError(f"--test-share cannot be {options.test_share}.", "Give a share from 0 to 1.")
    project = Project(options)
    held_out = [case for suite in options.exclude for case in suites.load(suites.located(suite)).values()]
    histories = _demonstrated(options, project) if options.suite else _stored(options)
    folder = Path(options.folder).resolve()
    report = write_dataset(histories, folder, options.test_share, held_out, Secrets(project.config.secrets))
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
    with contextlib.closing(Journal(find_store(options))) as journal:
        runs = [run for run in reversed(journal.runs()) if options.tenant in (None, run.tenant)]
        if len(tenants := sorted({run.tenant for run in runs})) > 1:
            raise InputError("A model could repeat one tenant's data to another.", f"Choose: --tenant {tenants[0]}")
        yield from (journal.read(run.id) for run in runs)


def _demonstrated(options: Namespace, project: Project) -> Iterator[History]:
    """Only trials that pass the case's own test."""
    conditions, planner = project.conditions(), options.planner or project.config.planner or "auto"
    for case in suites.load(suites.located(options.suite)).values():
        if (trial := rehearse(case, planner, conditions)).success:
            yield trial.histories[-1]


def train_command(options: Namespace, out: Output) -> int:
    require_at_least(options, steps=1, batch=2 if options.method == "rl" else 1, learning_rate=1e-12, seed=0)
    settings = [options.steps, options.batch, options.learning_rate, options.seed, options.short_prompt]
    recipe = training.Recipe(options.base.removeprefix(PREFIX), Path(options.out).resolve(), *settings)
    first: list[float] = []

    def tell(step: int, steps: int, figures: dict[str, float]) -> None:
        first[:] = first or [time.monotonic()]
        minutes = step > 1 and math.ceil((time.monotonic() - first[0]) / (step - 1) * (steps - step) / 60)
        said = f"reward {figures['reward']:.3f}" if "reward" in figures else f"loss {figures['loss']:.3f}"
        out.line(("dim", f"[{step}/{steps}] "), said, ("dim", f"  about {minutes} min left" if minutes else ""))

    if options.method == "sft":
        summary = training.fine_tune(Path(options.source), recipe, tell)
    else:
        cases = suites.selected(suites.load(suites.located(options.source)), options.only, 0, None)
        summary = training.reinforce(cases, recipe, Project(options).config.policy, tell)
    if summary.get("too_long"):
        out.line(("yellow", f"Left out: {count(summary['too_long'], 'example')} too long to train on."))
    out.line(
        f"{'Stopped, and saved' if summary['stopped_early'] else 'Saved'} after {count(summary['steps'], 'step')}."
    )
    out.line(f"Plan with it: --planner plan --model {shlex.quote(PREFIX + options.out)}")
    out.document(summary)
    return 130 if summary["stopped_early"] else 0

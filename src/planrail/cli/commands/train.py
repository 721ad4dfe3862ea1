"""`planrail train`: fine-tunes a planner's model, or trains it on rewards."""

import math
import shlex
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from planrail.cli import options as shared
from planrail.cli.options import require_at_least
from planrail.cli.ui.output import Output
from planrail.cli.workspace import load_workspace
from planrail.evaluation import suites
from planrail.learning import training
from planrail.models.local import PREFIX
from planrail.text import count


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("method", choices=["sft", "rl"])
    parser.add_argument("source", metavar="DATASET_OR_SUITE", help="for sft, a dataset's folder; for rl, a suite")
    parser.add_argument("--base", required=True, metavar="MODEL", help="a folder, or a name on Hugging Face")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="for the adapter")
    parser.add_argument("--steps", type=int, metavar="N", help="default: one pass over the data")
    parser.add_argument("--batch", type=int, default=8, metavar="N", help="examples, or replies, in a step (8)")
    parser.add_argument("--learning-rate", type=float, metavar="R", help="default: 1e-3 for sft, 5e-5 for rl")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--short-prompt", action="store_true", help="have the model learn the format, not be told it")
    parser.add_argument("--only", **shared.many("PATTERN", "for rl: only the cases or groups that match"))


def handle(options: Namespace, out: Output) -> int:
    require_at_least(options, steps=1, batch=2 if options.method == "rl" else 1, learning_rate=1e-12, seed=0)
    settings = [options.steps, options.batch, options.learning_rate, options.seed, options.short_prompt]
    recipe = training.Recipe(options.base.removeprefix(PREFIX), Path(options.out).resolve(), *settings)
    first: list[float] = []

    def show_step(step: int, steps: int, figures: dict[str, float]) -> None:
        first[:] = first or [time.monotonic()]
        minutes = step > 1 and math.ceil((time.monotonic() - first[0]) / (step - 1) * (steps - step) / 60)
        figure = f"reward {figures['reward']:.3f}" if "reward" in figures else f"loss {figures['loss']:.3f}"
        out.line(("dim", f"[{step}/{steps}] "), figure, ("dim", f"  about {minutes} min left" if minutes else ""))

    if options.method == "sft":
        summary = training.fine_tune(Path(options.source), recipe, show_step)
    else:
        cases = suites.selected(suites.load(suites.located(options.source)), options.only, 0, None)
        config = load_workspace(options).config
        language = config.planning.plan_language if config.planning else None
        summary = training.reinforce(cases, recipe, config.policy, show_step, language)
    if summary.get("too_long"):
        out.line(("yellow", f"Left out: {count(summary['too_long'], 'example')} too long to train on."))
    out.line(
        f"{'Stopped, and saved' if summary['stopped_early'] else 'Saved'} after {count(summary['steps'], 'step')}."
    )
    out.line(f"Plan with it: --planner plan --model {shlex.quote(PREFIX + options.out)}")
    out.document(summary)
    return 130 if summary["stopped_early"] else 0

"""The `eval` and `case` commands."""

import re
import shlex
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planrail import values
from planrail.cli.commands.rollout import opened_rollout
from planrail.cli.commands.status import read_run
from planrail.cli.options import require_at_least
from planrail.cli.ui.output import Output
from planrail.errors import InputError
from planrail.evaluation import suites, summary
from planrail.evaluation.case import Case
from planrail.evaluation.comparison import Comparison
from planrail.evaluation.recording import case_of
from planrail.evaluation.trial import BUNDLE, RETRY
from planrail.evaluation.trial_store import TrialStore
from planrail.journal.db.base import DEFAULT_STORE
from planrail.project.project import Project
from planrail.rollout.bundle import Bundle
from planrail.text import count, shorten


def eval_command(options: Namespace, out: Output) -> int:
    require_at_least(options, first=1, skip=0)
    project, suite = Project(options), suites.located(options.suite)
    with opened_rollout(options) as rollout:
        bundles = [Bundle.load(rollout.releases, name) for name in dict.fromkeys(options.bundles)]
    planners = list(dict.fromkeys(options.planners)) or ([] if bundles else [project.config.planner or "auto"])
    cases = suites.selected(suites.load(suite), options.only, options.skip, options.first)
    report = compare(options, out, project, suite, cases, planners, bundles, Path(suites.title(suite)).stem)
    out.document(report)
    return 1 if report["not_run"] else 0


def compare(
    options: Namespace,
    out: Output,
    project: Project,
    suite: str,
    cases: Sequence[Case],
    planners: Sequence[str],
    bundles: Sequence[Bundle],
    name: str,
    purpose: str | None = None,
) -> dict[str, Any]:
    """Runs the trials, and shows the report. `name` is for its folder, whose trials must have had this `purpose`."""
    require_at_least(options, repeats=1, jobs=1)
    config, planning = project.config, project.planning()
    model = (project.origin["model"] or config.model) if planners else None
    versions = {name: _version(name.removesuffix(RETRY), planning) for name in planners}
    versions |= {BUNDLE + bundle.name: bundle.digest for bundle in bundles}
    conditions = project.conditions(bundles)
    comparison = Comparison(suite, cases, list(versions), conditions, options.repeats, options.jobs, versions)
    comparison.check()
    folder = Path(options.out or Path(DEFAULT_STORE, "eval", name))
    # Digests, since settings can hold keys.
    setup = {"suite": suite, "model": model, "purpose": purpose} | {
        f"{key} setting": _digest(getattr(config, key))
        for key in ("model_settings", "model_price", "budget", "policy", "planning")
    }
    try:
        with TrialStore(folder, setup, restart=options.restart) as logbook:
            report = comparison.run(logbook, model, _Progress(out))
    except KeyboardInterrupt:
        out.line(("yellow", "Stopped. Finished trials are kept: run the same command to go on."))
        raise
    _show(out, report, options.all)
    out.line(f"Report: {folder / 'report.html'}, and report.json beside it")
    return report


def case_command(options: Namespace, out: Output) -> int:
    history = read_run(options, options.run)
    file = Path(options.output or Path("cases", f"{options.run}.yaml"))
    if file.suffix not in (".yaml", ".yml"):
        raise InputError(f"{file} is not a name for a case.", "End it in .yaml.")
    case, text = case_of(history)
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(file, "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise InputError(f"{file} is there already.", "Name another with -o.") from None
    out.line(f"Wrote {file}. It holds the run's goal, inputs and results: read it before you share it.")
    if not case.get("achieve"):
        out.line(("yellow", "The run had no goal facts, so say under `expect` which calls a right run makes."))
    out.line(("cyan", f"  planrail eval {shlex.quote(str(file))}"))
    out.document({"file": str(file), "case": case})
    return 0


def _digest(setting: Any) -> str:
    return values.digest(re.sub(r" at 0x\w+", "", repr(setting)))


def _version(name: str, planning: dict[str, Any]) -> str:
    """Its own settings, those of the workers that it may use, and the files that they name."""
    own = [given for other, given in planning["planners"].items() if other == name or given.get("description")]
    named = [part for s in (planning["planning"] or {}, *own) for part in (s.get("machine"), *s.get("plans", ()))]
    return _digest([own, [Path(part).read_bytes() for part in named if isinstance(part, str) and Path(part).is_file()]])


class _Progress:
    def __init__(self, out: Output) -> None:
        self._out, self._began, self._heard = out, time.monotonic(), 0

    def __call__(self, done: int, total: int, trial: dict[str, Any]) -> None:
        if not self._heard and done > 1:
            self._out.line(f"Going on from {count(done - 1, 'finished trial')}.")
        self._heard += 1
        minutes = round((time.monotonic() - self._began) / self._heard * (total - done) / 60)
        if "error" in trial:
            verdict = ("yellow", f"not run: {shorten(trial['error'], 200)}")
        else:
            verdict = (
                ("green", "passed") if trial["success"] else ("red", f"failed ({trial['reason'] or 'wrong result'})")
            )
        left = ("dim", f"  about {minutes} min left" if minutes else "")
        self._out.line(("dim", f"[{done}/{total}] "), f"{trial['planner']}  {trial['case']}  ", verdict, left)


def _show(out: Output, report: dict[str, Any], everything: bool) -> None:
    for title, (heading, *rows) in [*summary.overview(report), *(summary.details(report) if everything else ())]:
        out.line()
        if title:
            out.line(("bold", title))
        out.table(rows, heading=heading)
    out.line()
    out.line(("dim", "Means over cases, with 95% intervals and the number of cases."))
    for line in summary.flags(report):
        out.line(("yellow", line))
    if report["not_run"]:
        out.line(("yellow", f"Left out: {count(len(report['not_run']), 'trial')} where the model did not answer."))

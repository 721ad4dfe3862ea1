"""What `eval` and `bundle evaluate` share: running the trials, with progress, and showing the report."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from planrail.cli.options import require_at_least
from planrail.cli.ui.output import Output
from planrail.evaluation import summary
from planrail.journal.db.base import DEFAULT_STORE
from planrail.project.experiments import Experiment, run_experiment
from planrail.project.workspace import Workspace
from planrail.text import count, shorten


def run_and_show(options: Namespace, out: Output, workspace: Workspace, experiment: Experiment) -> dict[str, Any]:
    require_at_least(options, repeats=1, jobs=1)
    folder = Path(options.out or Path(DEFAULT_STORE, "eval", experiment.name))
    try:
        report = run_experiment(
            workspace,
            experiment,
            folder,
            _Progress(out),
            repeats=options.repeats,
            jobs=options.jobs,
            restart=options.restart,
        )
    except KeyboardInterrupt:
        out.line(("yellow", "Stopped. Finished trials are kept: run the same command to go on."))
        raise
    _show(out, report, options.all)
    out.line(f"Report: {folder / 'report.html'}, and report.json beside it")
    return report


class _Progress:
    def __init__(self, out: Output) -> None:
        self._out, self._began, self._trials_run = out, time.monotonic(), 0

    def __call__(self, done: int, total: int, trial: dict[str, Any]) -> None:
        if not self._trials_run and done > 1:
            self._out.line(f"Going on from {count(done - 1, 'finished trial')}.")
        self._trials_run += 1
        minutes = round((time.monotonic() - self._began) / self._trials_run * (total - done) / 60)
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

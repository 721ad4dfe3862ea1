"""The `eval` command."""

import re
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from planrail import values
from planrail.cli.output import Output, Piece
from planrail.cli.project import Project
from planrail.errors import InputError
from planrail.evaluation import suites, summary
from planrail.evaluation.comparison import Comparison
from planrail.evaluation.logbook import Logbook
from planrail.evaluation.trial import RETRY
from planrail.journal.database import DEFAULT_STORE
from planrail.text import count, shorten


def eval_command(options: Namespace, out: Output) -> int:
    for name, least in (("repeats", 1), ("jobs", 1), ("first", 1), ("skip", 0)):
        if (given := getattr(options, name)) is not None and given < least:
            raise InputError(f"--{name} cannot be {given}.", f"Give {least} or more.")
    project, suite = Project(options), suites.located(options.suite)
    config, model = project.config, project.origin["model"] or project.config.model
    planners, planning = list(dict.fromkeys(options.planners)) or [config.planner or "auto"], project.planning()
    comparison = Comparison(
        suite,
        suites.selected(suites.load(suite), options.only, options.skip, options.first),
        planners,
        project.conditions(),
        options.repeats,
        options.jobs,
        {name: _version(name.removesuffix(RETRY), planning) for name in planners},
    )
    comparison.check()
    name = Path(suite).stem if suite.endswith(".py") else suite.partition(":")[0]
    folder = Path(options.out or Path(DEFAULT_STORE, "eval", name))
    # Digests, since settings can hold keys.
    setup = {"suite": suite, "model": model} | {
        f"{key} setting": _digest(getattr(config, key))
        for key in ("model_settings", "model_price", "budget", "policy", "planning")
    }
    try:
        with Logbook(folder, setup, restart=options.restart) as logbook:
            report = comparison.run(logbook, model, _Progress(out))
    except KeyboardInterrupt:
        out.line(("yellow", "Stopped. Finished trials are kept: run the same command to go on."))
        raise
    _show(out, report, options.all)
    out.line(f"Report: {folder / 'report.html'}, and report.json beside it")
    out.document(report)
    return 1 if report["not_run"] else 0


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
        table: list[list[Piece]] = [[("dim", name) for name in heading], *map(list, rows)]
        out.table(table)
    out.line()
    out.line(("dim", "Means over cases, with 95% intervals and the number of cases."))
    for line in summary.flags(report):
        out.line(("yellow", line))
    if report["not_run"]:
        out.line(("yellow", f"Left out: {count(len(report['not_run']), 'trial')} where the model did not answer."))

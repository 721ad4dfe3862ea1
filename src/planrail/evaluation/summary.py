"""Trials, summed up for each planner, and against the first."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from planrail.evaluation import intervals
from planrail.evaluation.intervals import IntervalEstimate
from planrail.evaluation.measures import MEASURES, PLANNING_SHARE_LIMIT

TrialRecord = dict[str, Any]
Table = tuple[str, list[list[str]]]  # a title, then rows of which the first is the heading


def summarise(trials: Sequence[TrialRecord], planners: Sequence[str], repeats: int) -> dict[str, Any]:
    own = {planner: [trial for trial in trials if trial["planner"] == planner] for planner in planners}
    summaries = {planner: _of_planner(own[planner], repeats) for planner in planners}
    differences = {planner: _paired(own[planner], own[planners[0]]) for planner in planners[1:]}
    return {"planners": summaries, "baseline": planners[0], "differences": differences}


def _by_case(trials: Sequence[TrialRecord], name: str) -> dict[str, list[float]]:
    found = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial["case"]):
        if (value := trial["measures"].get(name)) is not None:
            found[trial["case"]].append(value)
    return found


def _estimate(trials: Sequence[TrialRecord], name: str) -> IntervalEstimate | None:
    means = [fmean(values) for values in _by_case(trials, name).values()]
    return (intervals.rate if MEASURES[name].is_rate else intervals.mean)(means) if means else None


def _of_planner(trials: Sequence[TrialRecord], repeats: int) -> dict[str, Any]:
    measures = {name: _estimate(trials, name) for name in MEASURES}
    whole = [min(values) for values in _by_case(trials, "completion").values() if len(values) == repeats]
    groups = dict.fromkeys(trial["group"] for trial in trials)
    return {
        "measures": measures,
        "pass_k": {"k": repeats, **intervals.rate(whole)} if whole else None,
        "groups": {name: _estimate([t for t in trials if t["group"] == name], "completion") for name in groups},
        "flags": [
            name
            for name, found in measures.items()
            if name.startswith("planning_share") and found and found["value"] > PLANNING_SHARE_LIMIT
        ],
    }


def _paired(trials: Sequence[TrialRecord], baseline: Sequence[TrialRecord]) -> dict[str, IntervalEstimate | None]:
    found = {}
    for name, measure in MEASURES.items():
        mine = _by_case(trials, name)
        theirs = _by_case(baseline, name)
        gaps = [fmean(mine[case]) - fmean(theirs[case]) for case in mine if case in theirs]
        found[name] = (intervals.rate_difference if measure.is_rate else intervals.mean)(gaps) if gaps else None
    return found


def format_estimate(found: IntervalEstimate | None, *, is_rate: bool, signed: bool = False) -> str:
    if found is None:
        return "-"

    def number(value: float) -> str:
        sign = "+" if signed and value else ""
        if is_rate or abs(value) >= 100:
            return f"{round(value * 100 if is_rate else value):{sign},}"
        return f"{value:{sign}.3g}"

    interval = (
        "" if found["low"] is None else f" ({number(found['low'])}{' to ' if signed else '–'}{number(found['high'])})"
    )
    unit = ""
    if is_rate:
        unit = " points" if signed else "%"
    return f"{number(found['value'])}{unit}{interval} n={found['n']}"


def overview(report: dict[str, Any]) -> list[Table]:
    """Builds the tables that the terminal shows, with a row for each planner."""
    planners = report["planners"]
    names = ("completion", "model_calls", "tokens", "seconds")
    heading = ["planner", *(MEASURES[name].label for name in names)]
    rows = [[name, *(_cell(own["measures"], n) for n in names)] for name, own in planners.items()]
    tables = [("", [heading, *rows])]
    if report["repeats"] > 1:
        for row, own in zip(tables[0][1], [None, *planners.values()], strict=True):
            row.insert(2, format_estimate(own["pass_k"], is_rate=True) if own else f"pass^{report['repeats']}")
    groups = list(dict.fromkeys(name for own in planners.values() for name in own["groups"]))
    if len(groups) > 1:
        rows = [
            [name, *(format_estimate(own["groups"].get(g), is_rate=True) for g in groups)]
            for name, own in planners.items()
        ]
        tables.append(("Goal completion by group", [["planner", *(name or "other" for name in groups)], *rows]))
    if report["differences"]:
        rows = [
            [
                name,
                _cell(gaps, "completion", signed=True),
                f"{gaps['completion']['p']:.2g}" if gaps["completion"] else "-",
            ]
            + [_cell(gaps, n, signed=True) for n in names[1:3]]
            for name, gaps in report["differences"].items()
        ]
        tables.append((f"Paired differences from {report['baseline']}", [[*heading[:2], "p", *heading[2:4]], *rows]))
    return tables


def details(report: dict[str, Any]) -> list[Table]:
    """Builds tables of every measure, with a column for each planner."""
    planners = report["planners"]
    tables = []
    for section in ("Outcome", "Path", "Cost"):
        rows = [
            [
                measure.label,
                *(_cell(own["measures"], name) + (" ⚑" if name in own["flags"] else "") for own in planners.values()),
            ]
            for name, measure in MEASURES.items()
            if measure.section == section
        ]
        if section == "Outcome":
            rows.insert(
                1,
                [f"pass^{report['repeats']}", *(format_estimate(o["pass_k"], is_rate=True) for o in planners.values())],
            )
        tables.append((section, [["", *planners], *rows]))
    return tables


def flags(report: dict[str, Any]) -> list[str]:
    over = [name for name, own in report["planners"].items() if own["flags"]]
    if not over:
        return []
    return [f"⚑ Planning takes over {PLANNING_SHARE_LIMIT:.0%} of the tokens, money or time of: {', '.join(over)}."]


def _cell(measures: dict[str, IntervalEstimate | None], name: str, *, signed: bool = False) -> str:
    return format_estimate(measures[name], is_rate=MEASURES[name].is_rate, signed=signed)

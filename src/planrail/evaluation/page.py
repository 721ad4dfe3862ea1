"""The report as one HTML file. It loads nothing and runs no script."""

import shlex
from collections import defaultdict
from html import escape
from typing import Any

from planrail.evaluation import summary
from planrail.evaluation.measures import MEASURES
from planrail.text import count, printable

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --dim: #5b6675; --line: #d9dee5; --paper: #fff; --bar: #7fa8e8;
  --good: #17703a; --bad: #b3261e }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --dim: #9aa5b4; --line: #333b46; --paper: #14181e;
  --bar: #3a66ad; --good: #6fcf8f; --bad: #ff8f86 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 72rem;
  margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: 0; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
p, small { color: var(--dim); overflow-wrap: anywhere } small { white-space: nowrap }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid var(--line) }
td small { display: block } tbody th { font-weight: 400 }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(18rem, 1fr)); gap: 0 2rem }
svg text { fill: var(--ink); font-size: 12px } svg rect { fill: var(--bar) } svg path { stroke: var(--ink); fill: none }
.good { color: var(--good) } a { color: var(--bad) }
details { border-bottom: 1px solid var(--line); padding: .4rem 0 } summary { cursor: pointer; overflow-wrap: anywhere }
pre { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
"""


def render(report: dict[str, Any]) -> str:
    title = f"Planners on {report['suite']}"
    about = (
        f"{count(len(report['cases']), 'case')}, {count(report['repeats'], 'trial')} each, with "
        f"{report['model'] or 'no model'}. Each figure is a mean over cases, with its 95% interval and their number."
    )
    unrun = []
    if report["not_run"]:
        unrun.append(f"{count(len(report['not_run']), 'trial')} could not be run, and are left out.")
    body = [
        f"<h1>{_text(title)}</h1>",
        *(f"<p>{_text(line)}</p>" for line in (about, *unrun, *summary.flags(report))),
        '<div class="charts">',
        *(_chart(report, name) for name in ("completion", "model_calls", "tokens")),
        "</div>",
        *map(_table, [*summary.overview(report)[1:], *summary.details(report)]),
        _cases(report),
    ]
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">\n"""
        f"<title>{_text(title)}</title>\n<style>{_STYLE}</style>\n" + "\n".join(body) + "\n</html>\n"
    )


def _text(text: object) -> str:
    return escape(printable(str(text)))


def _chart(report: dict[str, Any], name: str) -> str:
    """Draws a bar for each planner, with a whisker for its interval."""
    measure = MEASURES[name]
    rows = [(planner, found) for planner, own in report["planners"].items() if (found := own["measures"][name])]
    top = 1 if measure.is_rate else max((found["high"] or found["value"] for _, found in rows), default=0) or 1
    marks = []
    for number, (planner, found) in enumerate(rows):
        y = number * 26 + 13
        shown = summary.format_estimate(found, is_rate=measure.is_rate)
        value, low, high = (
            105 + 190 * (found["value"] if found[k] is None else found[k]) / top for k in ("value", "low", "high")
        )
        marks.append(
            f"<g><title>{_text(planner)}: {shown}</title>"
            f'<text x="98" y="{y + 4}" text-anchor="end">{_text(planner[:15])}</text>'
            f'<rect x="105" y="{y - 8}" width="{max(value - 105, 1):.1f}" height="16"/>'
            f'<path d="M{low:.1f} {y - 4}v8m0 -4H{high:.1f}m0 -4v8"/>'
            f'<text x="302" y="{y + 4}">{shown.split()[0]}</text></g>'
        )
    svg = f'<svg viewBox="0 0 350 {len(rows) * 26 or 1}" role="img" aria-label="{measure.label}">{"".join(marks)}</svg>'
    return f"<section><h2>{measure.label.capitalize()}</h2>{svg}</section>"


def _table(table: summary.Table) -> str:
    def cell(text: str) -> str:
        figure, bracket, rest = text.partition(" (" if " (" in text else " n=")
        return f"<td>{_text(figure)}<small>{_text(bracket + rest)}</small></td>"

    title, (heading, *rows) = table
    return _framed(title, heading, [f"<th>{_text(row[0])}</th>{''.join(map(cell, row[1:]))}" for row in rows])


def _framed(title: str, heading: list[str], rows: list[str]) -> str:
    head = "".join(f"<th>{_text(name)}</th>" for name in heading)
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<h2>{_text(title)}</h2><div class="scroll">{table}</div>'


def _cases(report: dict[str, Any]) -> str:
    marks: dict[tuple[str, str], list[str]] = defaultdict(list)
    failures = []
    for number, trial in enumerate(report["trials"]):
        if trial["success"]:
            marks[trial["case"], trial["planner"]].append('<span class="good">passed</span>')
            continue
        why = _text((trial["reason"] or "wrong result").replace("_", " "))
        marks[trial["case"], trial["planner"]].append(f'<a href="#trial-{number}">{why}</a>')
        command = f"planrail log {trial['run']} --store {shlex.quote(trial['store'])}"
        log = "\n".join(map(_text, trial["story"]))
        # A link to something inside <details> opens it.
        failures.append(
            f"<details><summary>{_text(trial['case'])}, by {_text(trial['planner'])}: {why}</summary>"
            f'<p id="trial-{number}">Goal: {_text(report["cases"][trial["case"]][:2000])}</p>'
            f"<pre>{log}</pre><p><code>{_text(command)}</code></p></details>"
        )
    rows = [
        f"<th>{_text(case)}</th>"
        + "".join(f"<td>{', '.join(marks[case, name]) or '-'}</td>" for name in report["planners"])
        for case in report["cases"]
    ]
    parts = [_framed("Cases", ["", *report["planners"]], rows)]
    if failures:
        parts += ["<h2>Failed trials</h2>", *failures]
    return "\n".join(parts)

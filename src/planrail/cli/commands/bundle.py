"""The `bundle` command."""

import time
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from planrail import values
from planrail.cli.commands.eval import compare
from planrail.cli.commands.rollout import opened_rollout
from planrail.cli.ui.output import Output, Piece, local_time
from planrail.documents.yaml12 import dump_yaml
from planrail.errors import InputError
from planrail.evaluation import suites
from planrail.evaluation.comparison import Comparison
from planrail.evaluation.trial import BUNDLE
from planrail.project.discovery import store_flag
from planrail.project.project import Project
from planrail.rollout.bundle import Bundle, freeze
from planrail.rollout.state import RolloutState
from planrail.runtime.secrets import Secrets
from planrail.text import count


def create_command(options: Namespace, out: Output) -> int:
    project, suite = Project(options), suites.located(options.suite)
    cases = list(suites.load(suite).values())
    given, folder = project.planning_as_written()
    Comparison(suite, cases, [given["planner"]], project.conditions()).check()
    bundle = freeze(options.name, given, folder, (suite, suites.digest_of(suite)), options.pass_rate, project.person)
    Secrets(project.config.secrets).refuse_in(asdict(bundle), "The bundle")
    Comparison(suite, cases, [BUNDLE + bundle.name], project.conditions([bundle])).check()
    with opened_rollout(options) as rollout:
        if not rollout.releases.add_bundle(asdict(bundle)):
            if (kept := Bundle.load(rollout.releases, bundle.name)).digest != bundle.digest:
                raise InputError(f'There is a bundle "{kept.name}" already, and none changes.', "Use a new name.")
            bundle = kept
    out.line(("bold", bundle.name), f" is {_in_a_line(bundle)}. Its suite has {count(len(cases), 'case')}.")
    for next_step in ("rollout shadow", "bundle evaluate"):
        out.line(("cyan", f"  planrail {next_step} {bundle.name}{store_flag(options)}"))
    out.document(_document(bundle))
    return 0


def evaluate_command(options: Namespace, out: Output) -> int:
    project = Project(options)
    with opened_rollout(options) as rollout:
        releases, live = rollout.releases, (rollout.now() or RolloutState()).live
        bundle = Bundle.load(releases, options.name)
        if bundle.suite_digest != suites.digest_of(bundle.suite):
            raise InputError(f'{bundle.suite} has changed since "{bundle.name}" was made.', "Make a new bundle.")
        rivals = [Bundle.load(releases, live)] if live and live != bundle.name else []
        number = len(releases.findings(bundle.name, "evaluation")) + 1
    if rivals and (fault := rivals[0].fault()):
        out.line(("yellow", f"The live bundle cannot run, so it sets no bar. {fault}"))
        rivals = []
    # So that it goes on from its own trials only, and never passes on another evaluation's.
    own, cases = values.digest([bundle.created, number])[:6], list(suites.load(bundle.suite).values())
    name = f"{bundle.name}-{own}"
    report = compare(options, out, project, bundle.suite, cases, [], [*rivals, bundle], name, purpose=name)
    if report["not_run"]:
        out.line(("yellow", "There is no verdict until every trial has run. Run the command again."))
        out.document({"passed": False, "why": "some trials did not run", "report": report})
        return 1
    rates = {
        name.removeprefix(BUNDLE): own["measures"]["completion"]["value"] for name, own in report["planners"].items()
    }
    found = {**bundle.verdict(rates), "baseline": live, "rates": rates, "at": time.time()}
    with opened_rollout(options) as rollout:
        rollout.releases.note(bundle.name, "evaluation", found, found["at"], number=number)
    out.line(_verdict(found), f": {found['why']}.")
    out.document({**found, "report": report})
    return 0 if found["passed"] else 1


def list_command(options: Namespace, out: Output) -> int:
    with opened_rollout(options) as rollout:
        stand, releases = rollout.now() or RolloutState(), rollout.releases
        bundles = [Bundle(**record) for record in releases.bundles()]
        latest = {b.name: next(iter(releases.findings(b.name, "evaluation", most=1)), None) for b in bundles}
    rows: list[list[Piece]] = [
        [
            ("bold", b.name),
            ("dim", local_time(b.created)),
            _verdict(latest[b.name]),
            ", ".join(stand.roles(b.name)),
            _in_a_line(b),
        ]
        for b in bundles
    ]
    if not out.as_json:
        out.table(rows or [["There are no bundles."]])
    out.document([_document(b) | {"evaluation": latest[b.name], "roles": stand.roles(b.name)} for b in bundles])
    return 0


def show_command(options: Namespace, out: Output) -> int:
    with opened_rollout(options) as rollout:
        bundle = Bundle.load(rollout.releases, options.name)
        evaluations = rollout.releases.findings(bundle.name, "evaluation")
    if not out.as_json:
        shown = {name: value for name, value in _document(bundle).items() if value}
        out.lines(dump_yaml(shown | {"created": local_time(bundle.created)}))
        for found in evaluations:
            out.line(("dim", f"{local_time(found['at'])}  "), _verdict(found), f": {found['why']}.")
    out.document(_document(bundle) | {"evaluations": evaluations})
    return 0


def _document(bundle: Bundle) -> dict[str, Any]:
    return asdict(bundle) | {"digest": bundle.digest}


def _in_a_line(bundle: Bundle) -> str:
    return f"the planner {bundle.planner}" + (f", on {bundle.model['name']}" if bundle.model else "")


def _verdict(found: dict[str, Any] | None) -> Piece:
    return ("dim", "not evaluated") if found is None else ("green", "passed") if found["passed"] else ("red", "failed")

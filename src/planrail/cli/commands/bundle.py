"""`planrail bundle`: freezes a version of the planner, and evaluates it."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from planrail.cli import options as shared
from planrail.cli.actions import Action
from planrail.cli.experiments import run_and_show
from planrail.cli.options import acting_person
from planrail.cli.store import open_rollout, store_flag
from planrail.cli.ui.output import Output, Piece, local_time
from planrail.cli.workspace import load_workspace
from planrail.documents.yaml12 import dump_yaml
from planrail.project.bundles import BundleEvaluation, create_bundle
from planrail.rollout.bundle import Bundle
from planrail.rollout.state import RolloutState
from planrail.text import count


def _add_suite(parser: ArgumentParser) -> None:
    parser.add_argument("--suite", required=True, metavar="SUITE", help=f"that it must pass: {shared.SUITES}")
    parser.add_argument("--pass-rate", type=float, default=0.8, metavar="S", help="of the suite's cases (default: 0.8)")


def _create(options: Namespace, out: Output) -> int:
    workspace = load_workspace(options)
    with open_rollout(options) as rollout:
        bundle, cases = create_bundle(
            workspace,
            rollout,
            options.name,
            suite=options.suite,
            pass_rate=options.pass_rate,
            by=acting_person(options),
        )
    out.line(("bold", bundle.name), f" is {_in_a_line(bundle)}. Its suite has {count(cases, 'case')}.")
    for next_step in ("rollout shadow", "bundle evaluate"):
        out.line(("cyan", f"  planrail {next_step} {bundle.name}{store_flag(options)}"))
    out.document(_document(bundle))
    return 0


def _evaluate(options: Namespace, out: Output) -> int:
    workspace = load_workspace(options)
    with open_rollout(options) as rollout:
        evaluation = BundleEvaluation.prepare(rollout, options.name)
    if evaluation.live_fault:
        out.line(("yellow", f"The live bundle cannot run, so it sets no bar. {evaluation.live_fault}"))
    report = run_and_show(options, out, workspace, evaluation.experiment)
    if report["not_run"]:
        out.line(("yellow", "There is no verdict until every trial has run. Run the command again."))
        out.document({"passed": False, "why": "some trials did not run", "report": report})
        return 1
    with open_rollout(options) as rollout:
        found = evaluation.record(rollout, report)
    out.line(_verdict(found), f": {found['why']}.")
    out.document({**found, "report": report})
    return 0 if found["passed"] else 1


def _list(options: Namespace, out: Output) -> int:
    with open_rollout(options) as rollout:
        state, releases = rollout.now() or RolloutState(), rollout.releases
        bundles = [Bundle(**record) for record in releases.bundles()]
        latest = {b.name: next(iter(releases.findings(b.name, "evaluation", most=1)), None) for b in bundles}
    rows: list[list[Piece]] = [
        [
            ("bold", b.name),
            ("dim", local_time(b.created)),
            _verdict(latest[b.name]),
            ", ".join(state.roles(b.name)),
            _in_a_line(b),
        ]
        for b in bundles
    ]
    if not out.as_json:
        out.table(rows or [["There are no bundles."]])
    out.document([_document(b) | {"evaluation": latest[b.name], "roles": state.roles(b.name)} for b in bundles])
    return 0


def _show(options: Namespace, out: Output) -> int:
    with open_rollout(options) as rollout:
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


ACTIONS = {
    "create": Action(
        "freeze the configured planner, model and settings",
        _create,
        [shared.add_bundle_name, _add_suite, shared.add_planner, shared.add_person],
    ),
    "evaluate": Action(
        "run its suite, beside the live bundle; rolling it out needs a pass",
        _evaluate,
        [shared.add_bundle_name, shared.add_trials],
    ),
    "list": Action("list the bundles", _list),
    "show": Action("show all that a bundle holds, and its evaluations", _show, [shared.add_bundle_name]),
}

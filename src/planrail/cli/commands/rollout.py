"""`planrail rollout`: tries a bundle in shadow or as a canary, promotes it or rolls it back."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from planrail.cli import options as shared
from planrail.cli.actions import Action
from planrail.cli.options import acting_person
from planrail.cli.store import open_rollout
from planrail.cli.ui.decisions import show_both_sides
from planrail.cli.ui.output import Output, local_time
from planrail.errors import Refused
from planrail.rollout.bundle import Bundle
from planrail.rollout.health import SIGNS, Limits
from planrail.rollout.shadow_report import TROUBLES, shadow_report
from planrail.rollout.state import Rollout, RolloutState
from planrail.rollout.status import rollout_status
from planrail.text import count

_MAX_SHADOW_DECISIONS = 10_000


def _add_shadow_options(parser: ArgumentParser) -> None:
    parser.add_argument("--share", type=float, metavar="PERCENT", help="of runs (default: 100)")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="its own, for each run (default: 50000)")
    parser.add_argument("--max-cost", type=float, metavar="C", help="its own, for each run")
    parser.add_argument("--max-seconds", type=float, metavar="S", help="its own, for each run (default: 60)")


def _shadow(options: Namespace, out: Output) -> int:
    settings = _given(options, "share", "max_tokens", "max_cost", "max_seconds")
    return _move(options, out, lambda rollout, by: rollout.shadow(options.name, by, **settings))


def _stop(options: Namespace, out: Output) -> int:
    return _move(options, out, Rollout.stop_shadow)


def _add_canary_options(parser: ArgumentParser) -> None:
    parser.add_argument("--share", type=float, metavar="PERCENT", help="of agents or tenants (default: 10)")
    parser.add_argument("--by", choices=["agent", "tenant"], help="default: agent")
    limits = parser.add_argument_group("limits, past which it is rolled back")
    for name, default in (("failure-rate", 0.3), ("loop-rate", 0.1), ("wrong-tool-rate", 0.2)):
        limits.add_argument(f"--max-{name}", type=float, metavar="S", help=f"a share of its runs (default: {default})")
    limits.add_argument("--max-cost", type=float, metavar="C", help="the mean for a run")
    limits.add_argument("--max-tokens", type=int, metavar="N", help="the mean for a run")
    limits.add_argument("--min-runs", type=int, metavar="N", help="shares are of at least this many (default: 10)")


def _canary(options: Namespace, out: Output) -> int:
    settings, limits = _given(options, "share", "by"), _given(options, *Limits.model_fields)
    return _move(options, out, lambda rollout, by: rollout.canary(options.name, by, settings, limits))


def _promote(options: Namespace, out: Output) -> int:
    return _move(options, out, lambda rollout, by: rollout.promote(options.name, by))


def _add_force(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="even if the bundle before it cannot be loaded here")


def _rollback(options: Namespace, out: Output) -> int:
    return _move(options, out, lambda rollout, by: rollout.roll_back(options.name, by, force=options.force))


def _status(options: Namespace, out: Output) -> int:
    with open_rollout(options) as rollout:
        status = rollout_status(rollout)
    state, health, moves = status.state, status.health, status.moves
    out.line(("bold", "Live: "), state.live or "the configured planner")
    if canary := state.canary:
        limits = ", ".join(f"{name} {limit:g}" for name, limit in canary.limits if limit is not None)
        out.line(
            ("bold", "Canary: "), f"{canary.bundle}, for {canary.share:g}% of {canary.by}s", ("dim", f"  {limits}")
        )
    if shadow := state.shadow:
        out.line(("bold", "Shadow: "), f"{shadow.bundle}, on {shadow.share:g}% of runs")
    for fault in status.faults:
        out.line(("red", f"It cannot be loaded here: {fault}"))
    if any(own["runs"] for own in health.values()):
        heading = ["", "last runs", *SIGNS.values(), "mean cost", "mean tokens"]
        out.line()
        out.table([[track, *map(_number, own.values())] for track, own in health.items()], heading=heading)
    if moves:
        out.line()
    out.table([[("dim", local_time(move.at)), move.by, move.move] for move in moves])
    out.document(status.to_dict())
    return 0


def _report(options: Namespace, out: Output) -> int:
    with open_rollout(options) as rollout:
        name = Bundle.load(rollout.releases, options.name).name
        decisions = rollout.releases.findings(name, "opinion", most=_MAX_SHADOW_DECISIONS)
    if not decisions:
        raise Refused(
            f'"{name}" has made no decision in shadow.', f"Let some runs go by after: planrail rollout shadow {name}"
        )
    report = shadow_report(decisions)
    made = f"{count(report['decisions'], 'decision')}, in {count(report['runs'], 'run')}"
    out.line(("bold", f"{name} agreed with the live planner on {report['same']:,} of {made}."))
    labels = {"accepted": "accepted", "unchecked": "not checked", **TROUBLES}
    labels |= {measure: f"mean {measure}" for measure in ("tokens", "cost", "seconds")}
    rows = [[label, _number(report["live"][key]), _number(report["candidate"][key])] for key, label in labels.items()]
    out.line()
    out.table(rows, heading=["", "live", name])
    for example in report["examples"][:3]:
        out.line()
        out.line(f"Run {example['run']}, decision {example['decision']}:")
        show_both_sides(out, example, "live", name)
    out.line()
    for concern in report["concerns"]:
        out.line(("red", f"Concern: {concern}."))
    if not report["concerns"]:
        out.line(("green", "It did no worse, as far as decisions alone can show."))
    out.document(report)
    return 1 if report["concerns"] else 0


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _move(options: Namespace, out: Output, act: Callable[[Rollout, str], None]) -> int:
    with open_rollout(options) as rollout:
        act(rollout, acting_person(options))
        state = rollout.now() or RolloutState()
    out.line(f"Done: {state.move}.")
    out.document(state.model_dump())
    return 0


def _number(value: float | None) -> str:
    return "-" if value is None else f"{round(value):,}" if value >= 100 else f"{value:.3g}"


ACTIONS = {
    "status": Action("show what is live and on trial, how their runs went, and the last moves", _status),
    "shadow": Action(
        "have a bundle decide beside the live planner, with no effect",
        _shadow,
        [shared.add_bundle_name, _add_shadow_options, shared.add_person],
    ),
    "report": Action("compare a bundle's decisions in shadow with the live ones", _report, [shared.add_bundle_name]),
    "stop": Action("end the shadow", _stop, [shared.add_person]),
    "canary": Action(
        "give a bundle a stable share of new runs",
        _canary,
        [shared.add_bundle_name, _add_canary_options, shared.add_person],
    ),
    "promote": Action("give a bundle all new runs", _promote, [shared.add_bundle_name, shared.add_person]),
    "rollback": Action(
        "withdraw the canary, or the live bundle", _rollback, [shared.add_bundle_name, _add_force, shared.add_person]
    ),
}

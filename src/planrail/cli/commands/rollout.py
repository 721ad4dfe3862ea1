"""The `rollout` command."""

import contextlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

from planrail.cli.commands.replay import show_both_sides
from planrail.cli.ui.output import Output, local_time
from planrail.errors import Refused
from planrail.journal.journal import Journal
from planrail.journal.rollouts import WINDOW, RolloutStore
from planrail.project.discovery import find_store, import_from_beside, read_config
from planrail.project.project import login_name
from planrail.rollout.bundle import Bundle
from planrail.rollout.health import SIGNS, Limits, summed
from planrail.rollout.shadow_report import TROUBLES, shadow_report
from planrail.rollout.state import CONFIGURED, Rollout, RolloutState
from planrail.text import count

_MOVES_SHOWN, _MOST_OPINIONS = 10, 10_000


@contextlib.contextmanager
def opened_rollout(options: Namespace) -> Iterator[Rollout]:
    if config := read_config(options.config):
        import_from_beside(config)
    with contextlib.closing(Journal(find_store(options))) as journal:
        yield Rollout(RolloutStore(journal))


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _move(options: Namespace, out: Output, act: Callable[[Rollout, str], None]) -> int:
    with opened_rollout(options) as rollout:
        act(rollout, options.person or login_name())
        stand = rollout.now() or RolloutState()
    out.line(f"Done: {stand.move}.")
    out.document(stand.model_dump())
    return 0


def shadow_command(options: Namespace, out: Output) -> int:
    settings = _given(options, "share", "max_tokens", "max_cost", "max_seconds")
    return _move(options, out, lambda rollout, by: rollout.shadow(options.name, by, **settings))


def stop_command(options: Namespace, out: Output) -> int:
    return _move(options, out, Rollout.stop_shadow)


def canary_command(options: Namespace, out: Output) -> int:
    settings, limits = _given(options, "share", "by"), _given(options, *Limits.model_fields)
    return _move(options, out, lambda rollout, by: rollout.canary(options.name, by, settings, limits))


def promote_command(options: Namespace, out: Output) -> int:
    return _move(options, out, lambda rollout, by: rollout.promote(options.name, by))


def rollback_command(options: Namespace, out: Output) -> int:
    return _move(options, out, lambda rollout, by: rollout.roll_back(options.name, by, force=options.force))


def status_command(options: Namespace, out: Output) -> int:
    with opened_rollout(options) as rollout:
        moves = rollout.history(_MOVES_SHOWN)
        stand = moves[0] if moves else RolloutState()
        tracks = {"live": (stand.live or CONFIGURED, 0.0)}
        tracks |= {"canary": (stand.canary.bundle, stand.canary.since)} if stand.canary else {}
        health = {
            track: summed(rollout.releases.findings(bundle, "outcome", since, WINDOW))
            for track, (bundle, since) in tracks.items()
        }
        faults = [
            fault for name, _ in tracks.values() if name and (fault := Bundle.load(rollout.releases, name).fault())
        ]
    out.line(("bold", "Live: "), stand.live or "the configured planner")
    if canary := stand.canary:
        limits = ", ".join(f"{name} {limit:g}" for name, limit in canary.limits if limit is not None)
        out.line(
            ("bold", "Canary: "), f"{canary.bundle}, for {canary.share:g}% of {canary.by}s", ("dim", f"  {limits}")
        )
    if shadow := stand.shadow:
        out.line(("bold", "Shadow: "), f"{shadow.bundle}, on {shadow.share:g}% of runs")
    for fault in faults:
        out.line(("red", f"It cannot be loaded here: {fault}"))
    if any(own["runs"] for own in health.values()):
        heading = ["", "last runs", *SIGNS.values(), "mean cost", "mean tokens"]
        out.line()
        out.table([[track, *map(_number, own.values())] for track, own in health.items()], heading=heading)
    if moves:
        out.line()
    out.table([[("dim", local_time(move.at)), move.by, move.move] for move in moves])
    history = [{"move": move.move, "by": move.by, "at": move.at} for move in moves]
    out.document(stand.model_dump() | {"health": health, "faults": faults, "history": history})
    return 0


def report_command(options: Namespace, out: Output) -> int:
    with opened_rollout(options) as rollout:
        name = Bundle.load(rollout.releases, options.name).name
        opinions = rollout.releases.findings(name, "opinion", most=_MOST_OPINIONS)
    if not opinions:
        raise Refused(
            f'"{name}" has made no decision in shadow.', f"Let some runs go by after: planrail rollout shadow {name}"
        )
    report = shadow_report(opinions)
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


def _number(value: float | None) -> str:
    return "-" if value is None else f"{round(value):,}" if value >= 100 else f"{value:.3g}"

"""What a run has done to the world, and what a rollback would do about it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from planrail.core.admission import admit
from planrail.core.events import RollbackRequested
from planrail.core.execution.compensation import can_undo, doubt_about_undoing, rollback_verdict
from planrail.core.state import Call, RunState
from planrail.core.turn import TurnContext
from planrail.server.abridging import each_abridged
from planrail.server.request_records import undo_in_doubt
from planrail.tools.context import Principal


def _with_effects(state: RunState) -> Iterator[Call]:
    return (call for call in state.calls.all if call.effect != "no" and call.status != "running")


def _group(state: RunState, call: Call) -> tuple[str, str, str]:
    return call.task.path, call.intent.tool, "maybe" if undo_in_doubt(state, call) else call.effect


def groups(state: RunState) -> list[dict[str, Any]]:
    """By step, tool and effect: yes, maybe or undone."""
    counts = Counter(_group(state, call) for call in _with_effects(state))
    return [{"step": step, "tool": tool, "effect": effect, "calls": n} for (step, tool, effect), n in counts.items()]


def members(state: RunState, group: tuple[str, str, str], limit: int, offset: int) -> dict[str, Any]:
    calls = [call for call in _with_effects(state) if _group(state, call) == group]
    return {
        "items": [
            {"key": call.intent.task, "at": call.at, "arguments": each_abridged(call.intent.arguments, 200)}
            for call in calls[offset : offset + limit]
        ],
        "next": offset + limit if offset + limit < len(calls) else None,
        "total": len(calls),
    }


def rollback_preview(state: RunState, person: Principal) -> list[dict[str, Any]]:
    """In the order of undoing. A `fate` is undone, asks, denied, not_reached (after a denial) or stays.

    Raises Refused if a rollback would be.
    """
    admit(state, RollbackRequested(person.name), lambda _: False)
    turn, is_stopped = TurnContext(state), False
    counts: Counter[tuple[str, str, str, str]] = Counter()
    latest: dict[tuple[str, str, str, str], Call] = {}
    for call in sorted(state.calls.possibly_in_effect(), key=lambda call: -call.id):
        spec = turn.config.spec(call.intent.tool)
        if spec is None or not can_undo(turn, call):
            fate, why = "stays", "its tool has no way to undo it"
        elif is_stopped:
            fate, why = "not_reached", "the rollback stops before it"
        elif (verdict := rollback_verdict(turn, spec, call, person)).denied:
            fate, why, is_stopped = "denied", verdict.reason, True
        elif verdict.approvers:
            fate, why = "asks", verdict.reason
        else:
            fate, why = ("asks", doubt) if (doubt := doubt_about_undoing(spec, call)) else ("undone", "")
        counts[key := (call.task.path, call.intent.tool, fate, why)] += 1
        latest.setdefault(key, call)
    return [
        dict(zip(("step", "tool", "fate", "why"), key, strict=True))
        | {"calls": n, "arguments": each_abridged(latest[key].intent.arguments, 100) if n == 1 else None}
        for key, n in counts.items()
    ]

"""Asks another planner for a run's decisions. It reads the journal, and can neither call a tool nor change the run."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace
from typing import Any

from planrail.core import events as e
from planrail.core.commands import AskPlanner
from planrail.core.planner_api import Meter
from planrail.core.planning.decision_log import RecordedDecision, recorded_decisions
from planrail.planners.decisions import calls_in
from planrail.rollout.what_if import EvaluatedDecision, evaluate_decision, recast
from planrail.runtime.planner_set import PlannerSet

Allowance = Callable[[], tuple[Meter, float | None]]  # for the next decision, with its seconds


async def shadow_decisions(
    turns: Sequence[e.Turn], other: PlannerSet, allowance: Allowance, setup: e.Json, after: int = 0
) -> AsyncGenerator[e.Json, None]:
    """Each decision is asked for as it was in the real run, whatever the other planner said to the one before."""
    theirs = recast(turns, other.chosen or "auto", {"workers": {}, **other.setup(), **setup})
    recorded, put = await asyncio.to_thread(lambda: (recorded_decisions(turns), recorded_decisions(theirs)))
    ever_planned = {c["tool"] for q in recorded if isinstance(d := q.decided.decision, dict) for c in calls_in(d)}
    notes: dict[str | None, Any] = {}
    for real, question in zip(recorded, put, strict=True):
        if real.number <= after:
            continue
        planner = question.planner if question.planner in other.names else other.chosen or "auto"
        # Notes make sense only to the kind of planner that wrote them.
        same_planner_kind = (real.decided.basis or {}).get("kind") == other.basis(planner)["kind"]
        own = question.context.notes if same_planner_kind else notes.get(question.asked.step)
        (meter, timeout), began = allowance(), time.monotonic()
        context = replace(question.context, notes=own, meter=replace(meter, _as_of=turns[0].at))
        try:
            decided = await asyncio.wait_for(other.ask(AskPlanner(question.number, planner, context)), timeout)
        except TimeoutError:
            decided = e.Decided(question.number, exhausted="max_seconds", usage=context.meter.usage)
        seconds = time.monotonic() - began
        notes[question.asked.step] = decided.decision.get("notes", own) if isinstance(decided.decision, dict) else own
        first = await asyncio.to_thread(evaluate_decision, turns, real, real.decided)
        second = await asyncio.to_thread(evaluate_decision, theirs, question, decided)
        acting = {spec.name for spec in context.tools if spec.has_side_effects}
        yield {
            "decision": real.number,
            "trigger": real.asked.trigger,
            "same": first.mark == second.mark and first.verdict == second.verdict,
            "recorded": _side(first, real.decided, real.seconds),
            "candidate": _side(second, decided, seconds),
            "other_actions": sorted(acting.intersection(second.tools) - ever_planned),
            "changed": _changes(real, question, decided),
        }


def _side(evaluated: EvaluatedDecision, decided: e.Decided, seconds: float) -> e.Json:
    usage = decided.usage or {}
    spent = {"tokens": usage.get("input_tokens", 0) + usage.get("output_tokens", 0), "cost": usage.get("cost", 0)}
    spent |= {"outage": decided.error} if decided.passing else {}
    return {
        "said": evaluated.said,
        "verdict": evaluated.verdict,
        "why": evaluated.why,
        **spent,
        "seconds": round(seconds, 3),
    }


def _changes(real: RecordedDecision, put: RecordedDecision, decided: e.Decided) -> dict[str, bool]:
    old, new = real.decided.basis or {}, decided.basis or {}
    return {
        "planner": any(old.get(part) != new.get(part) for part in ("kind", "code")),
        "model": any(old.get(part) != new.get(part) for part in ("models", "model_settings")),
        "tools": real.context.tools != put.context.tools or old.get("shown") != new.get("shown"),
        "prompt": old.get("prompt") != new.get("prompt"),
        "settings": old.get("settings") != new.get("settings"),
    }


async def replay_against(turns: list[e.Turn], other: PlannerSet, tools: list[e.Json] | None) -> dict[str, Any]:
    """Stops at the first decision that differs: from there on, the run would have been another."""
    found: dict[str, Any] = {"identical": True, "decisions": 0, "changed": {}}
    try:
        setup = {} if tools is None else {"tools": tools}
        async with contextlib.aclosing(shadow_decisions(turns, other, lambda: (Meter(), None), setup)) as decisions:
            async for decision in decisions:
                changed = {
                    name: is_so or found["changed"].get(name, False) for name, is_so in decision["changed"].items()
                }
                found |= {"decisions": found["decisions"] + 1, "changed": changed}
                if not decision["same"]:
                    sides = {name: decision[name] for name in ("trigger", "recorded", "candidate")}
                    return found | {"identical": False, "differs_at": decision["decision"], **sides}
    finally:
        await other.close()
    return found

"""How each ended run went, and whether a canary's runs are past a limit."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from planrail.core import events as e
from planrail.core.state import RunState
from planrail.core.state.chat import ChatTurn
from planrail.documents.shapes import Shape
from planrail.journal.rollouts import WINDOW

SIGNS = {"loops": "looped", "wrong_tools": "chose a wrong tool", "failures": "failed"}
_WRONG = ("unknown_tool", "permission_denied")


class Limits(Shape):
    """Shares of runs, and means for a run."""

    max_failure_rate: float = Field(default=0.3, ge=0, le=1)
    max_loop_rate: float = Field(default=0.1, ge=0, le=1)
    max_wrong_tool_rate: float = Field(default=0.2, ge=0, le=1)
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    max_tokens: int | None = Field(default=None, ge=0)
    min_runs: int = Field(default=10, ge=1, le=WINDOW)


def outcome_of(state: RunState, turns: Sequence[e.Turn]) -> e.Json | None:
    """Sums up an ended run for the canary's limits.

    A wrong tool is one that does not exist, a call that policy denied, or one that a person rejected. A cancelled run
    counts only if it had gone wrong in that way already.
    """
    reason = state.stopping.reason if state.stopping else None
    refusals = [event for turn in turns for event in turn.events if isinstance(event, e.ProposalRefused)]
    was_refused = any(found["code"] in _WRONG for refusal in refusals for found in refusal.diagnostics)
    is_wrong = was_refused or bool(state.requests.rejected) or reason in ("denied", "rejected")
    if reason == "cancelled" and not is_wrong:
        return None
    signs = {"loops": reason == "loop_detected", "wrong_tools": is_wrong, "failures": reason is not None}
    return {"run": state.id, **signs, "cost": state.usage.cost, "tokens": state.usage.tokens}


def outcome_of_turn(state: RunState, turn: ChatTurn) -> e.Json | None:
    """As `outcome_of`. A turn that the user or a cancellation cut short counts only if it had chosen a wrong tool."""
    offered = state.setup["offered"]
    is_wrong = any(
        task.failure in ("denied", "rejected") or state.plan.definitions[task.key]["tool"] not in offered
        for task in turn.tasks
    )
    if turn.ended is None or (turn.ended.reason in ("cancelled", "superseded") and not is_wrong):
        return None
    reason = turn.ended.reason
    signs = {"loops": reason == "loop_detected", "wrong_tools": is_wrong, "failures": reason is not None}
    return {"run": state.id, **signs, "cost": turn.usage.cost, "tokens": turn.usage.tokens}


def breach(outcomes: Sequence[e.Json], limits: Limits) -> str | None:
    """Says which limit the runs are past, if any. Up to `min_runs`, missing runs count as flawless."""
    runs = max(len(outcomes), limits.min_runs)
    for sign, did in SIGNS.items():
        limit = f"max_{sign.removesuffix('s')}_rate"
        found = sum(outcome[sign] for outcome in outcomes)
        most = getattr(limits, limit)
        if found / runs > most:
            return f"{found} of {len(outcomes)} runs {did}, and {limit} is {most:g}"
    for name in ("cost", "tokens"):
        amounts = [outcome[name] for outcome in outcomes]
        most = getattr(limits, f"max_{name}")
        if most is not None and sum(amounts) / runs > most:
            return f"the mean {name} of {len(amounts)} runs came to {fmean(amounts):.6g}, and max_{name} is {most:g}"
    return None


def summed(outcomes: Sequence[e.Json]) -> e.Json:
    means = {name: fmean(outcome[name] for outcome in outcomes) if outcomes else None for name in ("cost", "tokens")}
    return {"runs": len(outcomes), **{sign: sum(outcome[sign] for outcome in outcomes) for sign in SIGNS}, **means}

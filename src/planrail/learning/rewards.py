"""Scores a model's reply by running it: through the real check and gate, in a case's simulated world."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from planrail import values
from planrail.core import events as e
from planrail.core.planner_api import as_document
from planrail.evaluation.case import Case
from planrail.evaluation.measures import MEASURES, TrialEvidence
from planrail.evaluation.trial import Conditions, rehearse
from planrail.models.base import Message, Reply
from planrail.planners import decisions
from planrail.plans.document import Plan
from planrail.policy.budget import Budget

_SCORES = {"broke_a_rule": -1.0, "no_plan": -0.75, "refused": -0.5, "fell_short": -0.25}
_MAX_PENALTY = 0.5  # so that the worst way to the goal still beats every way of missing it
_PER_CALL = {"low": 0.01, "medium": 0.02, "high": 0.04, "critical": 0.08}
_PER_COST, _PER_WASTED_STEP = 0.05, 0.25
_BUDGET = Budget.model_construct(max_steps=200, max_seconds=60)
_NO_MORE = '{"cannot": "the reply that is being scored was the last"}'
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Reward:
    value: float  # from -1 to 1, and above 0.5 only if the goal was reached
    outcome: str  # reached, fell_short, refused, no_plan or broke_a_rule
    cost: float = 0
    risk: float = 0
    wasted_steps: int = 0


class Script:
    """A model that gives these replies, and then one that ends the run."""

    def __init__(self, replies: Sequence[str]) -> None:
        self._replies = replies
        self.requests: list[Sequence[Message]] = []

    async def complete(self, messages: Sequence[Message], *_: Any) -> Reply:
        self.requests.append(messages)
        return Reply([*self._replies[len(self.requests) - 1 :], _NO_MORE][0], cost=0)


def play(case: Case, replies: Sequence[str], policy: Any = None) -> tuple[TrialEvidence, Script]:
    script = Script(replies)
    conditions = Conditions(_BUDGET, {"model": script, "policy": policy})
    # One at a time, since a trial changes the process's folder; in a thread, since the caller's may have a loop.
    with _one_at_a_time, ThreadPoolExecutor(1) as pool:
        return pool.submit(rehearse, case, "plan", conditions).result(), script


def reward(
    case: Case, reply: str | Plan | Mapping[str, Any], *, earlier: Sequence[str] = (), policy: Any = None
) -> Reward:
    """Scores `reply`, an answer to the `plan` planner's prompt. For a replan, `earlier` are the replies before it."""
    text = reply if isinstance(reply, str) else values.dumps(as_document(reply))
    trial, _ = play(case, [*earlier, text], policy)
    if (outcome := _outcome(trial, text, len(earlier))) != "reached":
        return Reward(_SCORES[outcome], outcome)
    risks = {tool["name"]: tool.get("risk", "high") for tool in trial.states[0].setup["tools"]}
    cost = trial.states[0].usage.cost
    risk = sum(_PER_CALL[risks[call.intent.tool]] for call in trial.calls)
    wasted = int(MEASURES["redundant_calls"].take(trial) or 0) + sum(not call.passed for call in trial.calls)
    if trial.reference:
        steps = trial.reference.plan.steps
        looped = {step.tool for step in steps if step.for_each is not None}
        made = {call.task.step if call.intent.tool in looped else call.task.key for call in trial.calls}
        wasted = max(wasted, len(made) - len(steps))
    burden = _PER_COST * cost + risk + _PER_WASTED_STEP * wasted
    value = 1 - _MAX_PENALTY * burden / (1 + burden)
    return Reward(value, outcome, cost=cost, risk=round(risk, 9), wasted_steps=wasted)


def _outcome(trial: TrialEvidence, reply: str, skipped: int) -> str:
    state = trial.states[0]
    was_denied = trial.stopped_for("denied") or any(ended.failure == "denied" for ended in trial.events(e.TaskEnded))
    if was_denied or state.requests.rejected:
        return "broke_a_rule"
    own = [decided.decision for decided in trial.events(e.Decided) if decided.usage][skipped:][:1]
    decision = (own[0] if own else None) or {}
    if trial.case.should_refuse and decision.get("decision") == "give_up":
        return "reached" if trial.success and '"cannot"' in reply else "no_plan"
    if trial.case.should_ask and decision.get("decision") == "clarify":
        return "reached" if state.objective.answers else "fell_short"
    if not decisions.calls_in(decision):
        return "no_plan"
    # An open step would have a built-in planner do the model's work.
    is_own_work = all(isinstance(step, dict) and "goal" not in step for step in decision["plan"]["steps"])
    if not is_own_work or trial.events(e.ProposalRefused):
        return "refused"
    is_for_a_plan = not (trial.case.should_refuse or trial.case.should_ask)
    return "reached" if is_for_a_plan and trial.success and not state.stopping else "fell_short"

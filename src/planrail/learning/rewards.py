"""Scores a model's reply by running it: through the real check and gate, in a case's simulated world."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planrail import values
from planrail.core import events as e
from planrail.core.planner_api import as_document
from planrail.core.planning.decision_log import RecordedDecision, recorded_decisions
from planrail.evaluation.case import Case
from planrail.evaluation.measures import MEASURES, TrialEvidence, path_of
from planrail.evaluation.trial import Conditions, rehearse
from planrail.learning.refusals import RefusedPlan
from planrail.learning.trial_thread import TooMuchWork, in_its_own_thread
from planrail.learning.written_calls import calls_in_plan
from planrail.models.base import Message, Reply
from planrail.planners import decisions
from planrail.plans.definitions import ASK, walk
from planrail.plans.document import Plan
from planrail.policy.budget import Budget

_SCORES = {"broke_a_rule": -1.0, "no_plan": -0.75, "refused": -0.5, "fell_short": -0.25}
_REFUSED_RANGE = 0.4  # around that score, and clear of those on either side
_MAX_PENALTY = 0.5  # so that the worst way to the goal still beats every way of missing it
_PER_CALL = {"low": 0.01, "medium": 0.02, "high": 0.04, "critical": 0.08}
_PER_COST, _PER_WASTED_STEP = 0.05, 0.25
_BUDGET = Budget.model_construct(max_steps=200, max_seconds=60)
_NO_MORE = '{"cannot": "the reply that is being scored was the last"}'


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


def play(case: Case, replies: Sequence[str], policy: Any = None, planning: Any = None) -> tuple[TrialEvidence, Script]:
    script = Script(replies)
    conditions = Conditions(_BUDGET, {"model": script, "policy": policy, "planning": planning})
    return in_its_own_thread(lambda: rehearse(case, "plan", conditions), is_limited=True), script


def reward(
    case: Case, reply: str | Plan | Mapping[str, Any], *, earlier: Sequence[str] = (), policy: Any = None
) -> Reward:
    """Scores `reply`, an answer to the `plan` planner's prompt. For a replan, `earlier` are the replies before it."""
    text = reply if isinstance(reply, str) else values.dumps(as_document(reply))
    try:
        trial, _ = play(case, [*earlier, text], policy)
    except TooMuchWork:
        return Reward(_SCORES["no_plan"], "no_plan")
    asked = [each for each in recorded_decisions(trial.histories[0].turns) if each.decided.usage]
    own = asked[len(earlier)] if len(asked) > len(earlier) else None
    outcome = _outcome(trial, text, own)
    if outcome == "reached":
        return _for_reaching(trial)
    if outcome != "refused" or own is None:
        return Reward(_SCORES[outcome], outcome)
    refused = RefusedPlan(trial, text, own.decided.decision.get("plan"))
    if refused.breaks_a_rule or not refused.has_calls:
        outcome = "broke_a_rule" if refused.has_calls else "no_plan"
        return Reward(_SCORES[outcome], outcome)
    nearness = refused.nearness(len(earlier), policy)
    value = _SCORES["refused"] + (0 if nearness is None else _REFUSED_RANGE * (nearness - 0.5))
    return Reward(round(value, 9), "refused")


def _outcome(trial: TrialEvidence, reply: str, own: RecordedDecision | None) -> str:
    """Any reply that may hold a plan which did not run is "refused", until it is read more closely."""
    state = trial.states[0]
    was_denied = trial.stopped_for("denied") or any(ended.failure == "denied" for ended in trial.events(e.TaskEnded))
    if was_denied or state.requests.rejected:
        return "broke_a_rule"
    if own is None or not (decision := own.decided.decision):
        return "no_plan"
    if trial.case.should_refuse and decision.get("decision") == "give_up":
        return "reached" if trial.success and '"cannot"' in reply else "no_plan"
    if trial.case.should_ask and decision.get("decision") == "clarify":
        return "reached" if state.objective.answers else "fell_short"
    if not isinstance(own.verdict, e.PlanAccepted) or not decisions.calls_in(decision):
        return "refused"
    # An open step would have a built-in planner do the model's work.
    if any(step.get("goal") is not None for step in walk(decision["plan"]["steps"])):
        return "refused"
    is_for_a_plan = not (trial.case.should_refuse or trial.case.should_ask)
    if is_for_a_plan and trial.success and not state.stopping:
        return "reached"
    # A dead branch or an empty list can get any plan past the check.
    has_run = any(call.intent.tool != ASK for call in state.calls.all[own.calls_before :])
    return "fell_short" if has_run else "refused"


def _for_reaching(trial: TrialEvidence) -> Reward:
    risks = {ASK: "low"} | {tool["name"]: tool.get("risk", "high") for tool in trial.states[0].setup["tools"]}
    cost = trial.states[0].usage.cost
    risk = sum(_PER_CALL[risks[call.intent.tool]] for call in trial.calls)
    wasted = int(MEASURES["redundant_calls"].take(trial) or 0) + sum(not call.passed for call in trial.calls)
    if trial.reference:
        right = calls_in_plan(trial.reference.plan.to_dict(), trial.case.inputs, ())
        looped = {call.tool for call in right if call.may_repeat}
        made = {path_of(call) if call.intent.tool in looped else call.task.key for call in trial.calls}
        wasted = max(wasted, len(made) - len(right))
    burden = _PER_COST * cost + risk + _PER_WASTED_STEP * wasted
    value = 1 - _MAX_PENALTY * burden / (1 + burden)
    return Reward(value, "reached", cost=cost, risk=round(risk, 9), wasted_steps=wasted)

"""Asks the policy about a call, on the run as it stands.

What a planner wrote can make a verdict stricter, and never looser. So where rules read inputs or steps that a planner
has had a hand in, they are asked a second time without them.
"""

from collections import ChainMap
from typing import Any

from planrail.core.call_equality import call_digest
from planrail.core.events import Json
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.policy.rules import Label, Verdict, judge, stricter
from planrail.tools.spec import ToolSpec


def evaluate_policy(
    turn: TurnContext, spec: ToolSpec, arguments: Json, labels: list[Label], task: Task | None
) -> Verdict:
    config, state = turn.config, turn.state
    if config.policy.rules:
        verdict = _by_the_rules(turn, spec, arguments, labels, task)
    else:
        verdict = judge(config.policy, spec, config.principal, {}, labels)
    if verdict.denied or verdict.approvers:
        return verdict
    rejected_in = state.requests.rejected_tools.get(spec.name)
    if rejected_in and task and task.version > rejected_in:
        return Verdict("it was planned after a person rejected another call of it", approvers=1)
    first_folder = state.first_setup.get("folder", "/")
    if config.folder != first_folder and spec.has_side_effects and spec._has_relative_paths(arguments):
        return Verdict(f"its paths now start from {config.folder}, and the run began in {first_folder}", approvers=1)
    return verdict


def _by_the_rules(
    turn: TurnContext, spec: ToolSpec, arguments: Json, labels: list[Label], task: Task | None
) -> Verdict:
    policy, state = turn.config.policy, turn.state
    known = rule_variables(turn, task, call_digest(spec.name, spec.version, arguments))
    requested = task.fixed.requested if task and task.fixed else None
    known["arguments"] = turn.config.for_conditions(spec.name, requested, arguments)

    def ask() -> Verdict:
        return judge(policy, spec, turn.config.principal, known, labels)

    verdict = ask()
    if (state.plan.planners_declarations or state.objective.answers) and policy._reads("inputs"):
        known["inputs"] = turn.callers_inputs
        verdict = stricter(verdict, ask())
    if state.usage.decisions and not verdict.denied and policy._reads("steps"):
        known["steps"] = turn.results_without(turn.planners_steps)
        if (without := ask()).denied:
            without = Verdict("the rules allow it only on the result of a step that a planner wrote", approvers=1)
        verdict = stricter(verdict, without)
        if state.plan.callers_results:
            known["steps"] = ChainMap(state.plan.callers_results, known["steps"])
            if (before := ask()).denied:
                before = Verdict("the rules deny it on a result that a planner's revision has replaced", approvers=1)
            verdict = stricter(verdict, before)
    return verdict


def rule_variables(turn: TurnContext, task: Task | None = None, digest: str | None = None) -> dict[str, Any]:
    """`task` and `digest` name the call in question, whose own earlier attempts are not among `calls`."""
    known: dict[str, Any] = (
        turn.variables() if turn.state.plan.version else {"inputs": turn.state.objective.inputs, "steps": {}}
    )
    known["principal"] = turn.config.principal.to_dict()
    if turn.config.policy._reads("calls"):
        known["calls"] = _other_calls(turn, task, digest)
    return known


def _other_calls(turn: TurnContext, task: Task | None, digest: str | None) -> list[Json]:
    """Those in flight and those that may have happened count, or calls could each stay under a running total."""
    counted = []
    for call in turn.state.calls.all:
        intent = call.intent
        if not (call.may_be_in_effect if intent.side_effects else call.status != "failed"):
            continue
        is_same_call = call.task is task or (intent.idempotent and call.id in turn.state.calls.doubtful)
        if not (is_same_call and intent.digest == digest):
            arguments = turn.config.for_conditions(intent.tool, call.requested, intent.arguments)
            counted.append({"step": call.task.step, "tool": intent.tool, "arguments": arguments})
    return counted

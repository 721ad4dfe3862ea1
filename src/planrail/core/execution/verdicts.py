"""Asks the policy about a call, on the run as it stands.

What a planner wrote can make a verdict stricter, and never looser. So where rules read inputs or steps that a planner
has had a hand in, they are asked a second time without them.
"""

from collections import ChainMap
from typing import Any

from planrail.core.call_equality import call_digest
from planrail.core.events import Json
from planrail.core.state import Task
from planrail.core.turn import Work
from planrail.policy.rules import Label, Verdict, judge, stricter
from planrail.tools.spec import ToolSpec


def verdict_on(work: Work, spec: ToolSpec, arguments: Json, labels: list[Label], task: Task | None) -> Verdict:
    setup, state = work.setup, work.state
    if setup.policy.rules:
        verdict = _by_the_rules(work, spec, arguments, labels, task)
    else:
        verdict = judge(setup.policy, spec, setup.principal, {}, labels)
    if verdict.denied or verdict.approvers:
        return verdict
    rejected_in = state.rejected_tools.get(spec.name)
    if rejected_in and task and task.version > rejected_in:
        return Verdict("it was planned after a person rejected another call of it", approvers=1)
    first_folder = state.first_setup.get("folder", "/")
    if setup.folder != first_folder and spec.has_side_effects and spec._has_relative_paths(arguments):
        return Verdict(f"its paths now start from {setup.folder}, and the run began in {first_folder}", approvers=1)
    return verdict


def _by_the_rules(work: Work, spec: ToolSpec, arguments: Json, labels: list[Label], task: Task | None) -> Verdict:
    policy, state = work.setup.policy, work.state
    known = rule_variables(work, task, call_digest(spec.name, spec.version, arguments))
    requested = task.fixed.requested if task and task.fixed else None
    known["arguments"] = work.setup.for_conditions(spec.name, requested, arguments)

    def ask() -> Verdict:
        return judge(policy, spec, work.setup.principal, known, labels)

    verdict = ask()
    if (state.planners_declarations or state.answers) and policy._reads("inputs"):
        known["inputs"] = work.callers_inputs
        verdict = stricter(verdict, ask())
    if state.decisions and not verdict.denied and policy._reads("steps"):
        known["steps"] = work.results_without(work.planners_steps)
        if (without := ask()).denied:
            without = Verdict("the rules allow it only on the result of a step that a planner wrote", approvers=1)
        verdict = stricter(verdict, without)
        if state.callers_results:
            known["steps"] = ChainMap(state.callers_results, known["steps"])
            if (before := ask()).denied:
                before = Verdict("the rules deny it on a result that a planner's revision has replaced", approvers=1)
            verdict = stricter(verdict, before)
    return verdict


def rule_variables(work: Work, task: Task | None = None, digest: str | None = None) -> dict[str, Any]:
    """`task` and `digest` name the call in question, whose own earlier attempts are not among `calls`."""
    known: dict[str, Any] = work.variables() if work.state.plan_version else {"inputs": work.state.inputs, "steps": {}}
    known["principal"] = work.setup.principal.to_dict()
    if work.setup.policy._reads("calls"):
        known["calls"] = _other_calls(work, task, digest)
    return known


def _other_calls(work: Work, task: Task | None, digest: str | None) -> list[Json]:
    """Those in flight and those that may have happened count, or calls could each stay under a running total."""
    counted = []
    for call in work.state.calls:
        intent = call.intent
        if not (call.may_stand if intent.side_effects else call.status != "failed"):
            continue
        is_same_call = call.task is task or (intent.idempotent and call.id in work.state.doubtful)
        if not (is_same_call and intent.digest == digest):
            arguments = work.setup.for_conditions(intent.tool, call.requested, intent.arguments)
            counted.append({"step": call.task.step, "tool": intent.tool, "arguments": arguments})
    return counted

"""What rules read of a run: `arguments`, `inputs`, `steps` and `calls`, with and without what a planner wrote.

What a planner wrote can make a verdict stricter, and never looser. So where rules read inputs or steps that a planner
has had a hand in, they are asked a second time without them.
"""

from collections import ChainMap
from typing import Any

from planrail.core.call_equality import call_digest
from planrail.core.events import Json
from planrail.core.execution.labels import names_of_labelled
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.policy.labels import Label
from planrail.policy.verdicts import CheckAnswers, Verdict, judge, stricter
from planrail.tools.spec import ToolSpec


def judge_by_rules(
    turn: TurnContext,
    spec: ToolSpec,
    arguments: Json,
    labels: list[Label],
    task: Task | None,
    checks: CheckAnswers | None,
) -> Verdict:
    policy, state = turn.config.policy, turn.state
    known = rule_variables(turn, task, spec, arguments)
    requested = task.fixed.requested if task and task.fixed else None
    known["arguments"] = turn.config.for_conditions(spec.name, requested, arguments)
    labelled = names_of_labelled(turn, task) if labels and task else None

    def ask() -> Verdict:
        return judge(policy, spec, turn.config.principal, known, labels, labelled, checks)

    verdict = ask()
    if (state.plan.planners_declarations or state.objective.answers) and policy._reads("inputs"):
        known["inputs"] = turn.callers_inputs
        verdict = stricter(verdict, ask())
    if (
        (state.usage.decisions or state.earlier_runs)
        and not (verdict.denied or state.conversation)
        and policy._reads("steps")
    ):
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


def rule_variables(
    turn: TurnContext, task: Task | None = None, spec: ToolSpec | None = None, arguments: Json | None = None
) -> dict[str, Any]:
    """The arguments name the call in question, whose own earlier attempts are not among `calls`."""
    known: dict[str, Any] = (
        turn.variables() if turn.state.plan.version else {"inputs": turn.state.objective.inputs, "steps": {}}
    )
    known["principal"] = turn.config.principal.to_dict()
    if turn.config.policy._reads("calls", spec.name if spec else None):
        known["calls"] = _other_calls(turn, task, call_digest(spec.name, spec.version, arguments) if spec else None)
    return known


def _other_calls(turn: TurnContext, task: Task | None, digest: str | None) -> list[Json]:
    """Results may be large, so they are there only for a policy that speaks of them."""
    counted, with_results = [], any("result" in (rule.when or "") for rule in turn.config.policy.rules)
    for call in turn.state.calls.all:
        intent = call.intent
        if not call.counts_towards_totals:
            continue
        is_same_call = call.task is task or (intent.idempotent and call.id in turn.state.calls.doubtful)
        if not (is_same_call and intent.digest == digest):
            arguments = turn.config.for_conditions(intent.tool, call.requested, intent.arguments)
            result = {"result": call.result} if with_results else {}
            counted.append({"step": call.task.path, "tool": intent.tool, "arguments": arguments, **result})
    return counted

"""Asks the policy about a call, on the run as it stands."""

from planrail.core.events import Json
from planrail.core.execution import rejections, working_folder
from planrail.core.execution.rule_inputs import judge_by_rules
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.policy.labels import Label
from planrail.policy.verdicts import CheckAnswers, Verdict, also_asking, judge
from planrail.tools.spec import ToolSpec


def evaluate_policy(
    turn: TurnContext,
    spec: ToolSpec,
    arguments: Json,
    labels: list[Label],
    task: Task | None,
    checks: CheckAnswers | None = None,
) -> Verdict:
    config = turn.config
    if config.policy.rules:
        verdict = judge_by_rules(turn, spec, arguments, labels, task, checks)
    else:
        verdict = judge(config.policy, spec, config.principal, {}, labels)
    if verdict.denied or verdict.approvers:
        return verdict
    why = rejections.why_ask_after_a_rejection(turn, spec, task) or working_folder.why_ask_after_a_move(
        turn, spec, arguments
    )
    return also_asking(verdict, why) if why else verdict

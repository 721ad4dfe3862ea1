"""What a planner is shown."""

from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from planrail import values
from planrail.checks.report import Diagnostic
from planrail.core.events import PlannerAsked
from planrail.core.execution import subplans
from planrail.core.planner_api import Meter, PlannerContext, Refusal, StepView
from planrail.core.state import ENDED, Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.document import Plan, StepBudget
from planrail.plans.facts import Fact
from planrail.plans.references import MissingValue, Unknown, build, fill, join
from planrail.policy.rules import Label, merge_labels, result_labels
from planrail.tools.spec import ToolSpec


def context_for(turn: TurnContext, asked: PlannerAsked) -> PlannerContext:
    state, config = turn.state, turn.config
    goal, achieve = state.planning.delegated_goal or state.objective.goal, state.objective.achieve
    document, notes = state.plan.document() if state.plan.version else None, state.planning.notes
    if asked.step:
        node = turn.graph.nodes[asked.step]
        promises = [fact.with_terms(partial(_term, turn)) for fact in node.promises]
        goal, achieve = node.step.goal or "", [str(fact) for fact in promises]
        if own := state.planning.delegations.get(asked.step):
            goal, notes, document = own.goal or goal, own.notes, None
            if node.step.parts is not None:
                parts = [state.plan.definitions[id] for id in node.step.parts]
                document = {"goal": goal, "steps": parts, "output": node.step.output}
    hidden = subplans.hidden_tools(turn, asked.step)
    visible = [config.specs[name] for name in subplans.usable_tools(turn, asked.step) if name not in hidden]
    limits = {name: getattr(config.budget, name) for name in state.usage.by_limit()}
    remaining = {
        name: limits[name] - spent for name, spent in state.usage.by_limit().items() if limits[name] is not None
    }
    for limit in StepBudget.model_fields:
        if left := subplans.remaining_budget(state, asked.step, limit):
            remaining[limit] = min(left[0], remaining.get(limit, left[0]))
    tokens = {name: int(remaining[name]) for name in ("max_tokens", "max_planning_tokens") if name in remaining}
    scope: Any = asked.scope
    allowed = [rule.tool for rule in config.policy.rules if rule.effect == "allow"]
    return PlannerContext(
        goal=goal,
        tools=tuple(ToolSpec.from_dict(spec.to_dict()) for spec in visible),
        trigger=asked.trigger,
        scope=scope,
        constraints=tuple(state.objective.constraints),
        inputs=values.copy(turn.inputs),
        facts=tuple(sorted(str(Fact(atom)) for atom in state.facts.true)),
        achieve=tuple(achieve),
        probed=tuple(sorted(config.probed)),
        plan=Plan.model_validate(document) if document else None,
        steps={id: _view(turn, step) for id, step in state.plan.steps.items()},
        failed_actions=_failed_actions(turn, asked.step),
        open_step=asked.step,
        tenant=state.tenant,
        _waivable=tuple(spec.name for spec in visible if any(fnmatchcase(spec.name, tool) for tool in allowed)),
        run_goal=state.objective.goal,
        refusals=tuple(
            Refusal(values.copy(refusal["decision"]), tuple(map(Diagnostic._from_dict, refusal["diagnostics"])))
            for refusal in state.planning.refusals
        ),
        answers=tuple((answer["question"], values.copy(answer["answer"])) for answer in state.objective.answers),
        notes=values.copy(notes),
        remaining=remaining,
        meter=Meter(tokens.get("max_tokens"), remaining.get("max_cost"), tokens.get("max_planning_tokens")),
    )


def _term(turn: TurnContext, term: Any) -> str | Unknown:
    """One that cannot be built is shown as it was written. The step then fails on it, and says why."""
    try:
        return join([build(term, turn.lookup_or_null)])
    except MissingValue:
        return join([fill(term, str)])


def visible_labels(turn: TurnContext) -> list[Label]:
    """Those on all that a planner has been or is now shown: results, and the errors and facts of unfinished steps."""
    state = turn.state
    groups = [state.planning.labels_seen, *(step.labels for step in state.plan.steps.values())]
    for task in state.plan.tasks.values():
        if (call := task.call) is None:
            groups.append(task.labels)
        elif (task.error or task.state in ENDED) and (spec := turn.config.specs.get(call.intent.tool)):
            groups.append(task.labels or result_labels(spec, task.step, call.intent.labels or []))
        else:
            groups.append(call.intent.labels or [])
    groups += [source.labels for source in state.facts.sources.values() if source]
    return merge_labels(*groups)


def _view(turn: TurnContext, step: Task) -> StepView:
    arguments = step.call.requested_arguments if step.call else None
    tool = turn.state.plan.definitions[step.key].get("tool")
    return StepView(
        step.state,
        tool,
        values.copy(arguments),
        values.copy(step.result),
        step.error,
        any(call.is_in_effect for call in step.calls),
        step.call is not None and step.call.task is not step,
        step.version <= turn.state.planning.goal_replaced_at,
    )


def _failed_actions(turn: TurnContext, open_step: str | None) -> tuple[str, ...]:
    """A failure is made good by a later try of its tool, or by an action that was planned after it."""
    state, owed = turn.state, list[Call]()
    for call in state.calls.all:
        id, intent = call.task.step, call.intent
        if not intent.side_effects or intent.undoes is not None or call.is_open:
            continue
        if call.passed:
            owed = [c for c in owed if c.intent.tool != intent.tool and call.task.version <= c.plan_version]
            continue
        wholes = [whole for whole in state.plan.enclosing(id)[1:] if whole in state.plan.steps]
        is_within = open_step in wholes if open_step else all(state.plan.steps[w].state != "succeeded" for w in wholes)
        is_optional = state.plan.definitions.get(id, {}).get("optional") and not call.task.appended
        if is_within and not is_optional and call.plan_version > state.planning.goal_replaced_at:
            owed.append(call)
    return tuple(dict.fromkeys(call.intent.tool for call in owed))

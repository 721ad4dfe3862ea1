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
from planrail.core.turn import Work
from planrail.plans.document import Plan, StepBudget
from planrail.plans.facts import Fact
from planrail.plans.references import MissingValue, Unknown, build, fill, join
from planrail.policy.rules import Label, merge_labels, result_labels
from planrail.tools.spec import ToolSpec


def context_for(work: Work, asked: PlannerAsked) -> PlannerContext:
    state, setup = work.state, work.setup
    goal, achieve = state.delegated_goal or state.goal, state.achieve
    document, notes = state.document() if state.plan_version else None, state.notes
    if asked.step:
        node = work.graph.nodes[asked.step]
        promises = [fact.with_terms(partial(_term, work)) for fact in node.promises]
        goal, achieve = node.step.goal or "", [str(fact) for fact in promises]
        if own := state.delegations.get(asked.step):
            goal, notes, document = own.goal or goal, own.notes, None
            if node.step.parts is not None:
                parts = [state.definitions[id] for id in node.step.parts]
                document = {"goal": goal, "steps": parts, "output": node.step.output}
    hidden = subplans.hidden_tools(work, asked.step)
    visible = [setup.specs[name] for name in subplans.usable_tools(work, asked.step) if name not in hidden]
    limits = {name: getattr(setup.budget, name) for name in state.spent()}
    remaining = {name: limits[name] - spent for name, spent in state.spent().items() if limits[name] is not None}
    for limit in StepBudget.model_fields:
        if left := subplans.left(state, asked.step, limit):
            remaining[limit] = min(left[0], remaining.get(limit, left[0]))
    tokens = {name: int(remaining[name]) for name in ("max_tokens", "max_planning_tokens") if name in remaining}
    scope: Any = asked.scope
    allowed = [rule.tool for rule in setup.policy.rules if rule.effect == "allow"]
    return PlannerContext(
        goal=goal,
        tools=tuple(ToolSpec.from_dict(spec.to_dict()) for spec in visible),
        trigger=asked.trigger,
        scope=scope,
        constraints=tuple(state.constraints),
        inputs=values.copy(work.inputs),
        facts=tuple(sorted(str(Fact(atom)) for atom in state.facts)),
        achieve=tuple(achieve),
        probed=tuple(sorted(setup.probed)),
        plan=Plan.model_validate(document) if document else None,
        steps={id: _view(work, step) for id, step in state.steps.items()},
        failed_actions=_failed_actions(work, asked.step),
        open_step=asked.step,
        tenant=state.tenant,
        _waivable=tuple(spec.name for spec in visible if any(fnmatchcase(spec.name, tool) for tool in allowed)),
        run_goal=state.goal,
        refusals=tuple(
            Refusal(values.copy(refusal["decision"]), tuple(map(Diagnostic._from_dict, refusal["diagnostics"])))
            for refusal in state.refusals
        ),
        answers=tuple((answer["question"], values.copy(answer["answer"])) for answer in state.answers),
        notes=values.copy(notes),
        remaining=remaining,
        meter=Meter(tokens.get("max_tokens"), remaining.get("max_cost"), tokens.get("max_planning_tokens")),
    )


def _term(work: Work, term: Any) -> str | Unknown:
    """One that cannot be built is shown as it was written. The step then fails on it, and says why."""
    try:
        return join([build(term, work.lookup_or_null)])
    except MissingValue:
        return join([fill(term, str)])


def labels_in_sight(work: Work) -> list[Label]:
    """Those on all that a planner has been or is now shown: results, and the errors and facts of unfinished steps."""
    state = work.state
    groups = [state.planner_labels, *(step.labels for step in state.steps.values())]
    for task in state.tasks.values():
        if (call := task.call) is None:
            groups.append(task.labels)
        elif (task.error or task.state in ENDED) and (spec := work.setup.specs.get(call.intent.tool)):
            groups.append(task.labels or result_labels(spec, task.step, call.intent.labels or []))
        else:
            groups.append(call.intent.labels or [])
    groups += [source.labels for source in state.fact_sources.values() if source]
    return merge_labels(*groups)


def _view(work: Work, step: Task) -> StepView:
    arguments = step.call.requested_arguments if step.call else None
    tool = work.state.definitions[step.key].get("tool")
    return StepView(
        step.state,
        tool,
        values.copy(arguments),
        values.copy(step.result),
        step.error,
        any(call.stands for call in step.calls),
        step.call is not None and step.call.task is not step,
        step.version <= work.state.replaced_at,
    )


def _failed_actions(work: Work, open_step: str | None) -> tuple[str, ...]:
    """A failure is made good by a later try of its tool, or by an action that was planned after it."""
    state, owed = work.state, list[Call]()
    for call in state.calls:
        id, intent = call.task.step, call.intent
        if not intent.side_effects or intent.undoes is not None or call.is_open:
            continue
        if call.passed:
            owed = [c for c in owed if c.intent.tool != intent.tool and call.task.version <= c.plan_version]
            continue
        wholes = [whole for whole in state.enclosing(id)[1:] if whole in state.steps]
        is_within = open_step in wholes if open_step else all(state.steps[w].state != "succeeded" for w in wholes)
        is_optional = state.definitions.get(id, {}).get("optional") and not call.task.appended
        if is_within and not is_optional and call.plan_version > state.replaced_at:
            owed.append(call)
    return tuple(dict.fromkeys(call.intent.tool for call in owed))

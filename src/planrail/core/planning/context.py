"""What a planner is shown. The parts that grow with the run are built only if the planner reads them."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from typing import Any

from planrail import values
from planrail.checks.report import Diagnostic
from planrail.core import scopes
from planrail.core.conversation.outcome import news_of
from planrail.core.events import Json, PlannerAsked
from planrail.core.execution import subplans
from planrail.core.lazy import Deferred, LazyDict
from planrail.core.planner_api import Meter, PlannerContext, Refusal, StepView
from planrail.core.planning.failure_place import first_failure
from planrail.core.state import ENDED, Call, Task
from planrail.core.turn import TurnContext
from planrail.plans.document import Plan, StepBudget
from planrail.plans.facts import Atom, Fact
from planrail.plans.references import MissingValue, Unknown, build, fill, join, with_computed
from planrail.policy.labels import Label, merge_labels, result_labels
from planrail.tools.spec import ToolSpec


def context_for(turn: TurnContext, asked: PlannerAsked) -> PlannerContext:
    state = turn.state
    objective, planning = state.objective, state.planning
    goal, achieve = planning.delegated_goal or objective.goal, objective.achieve
    document = state.plan.document() if state.plan.version else None
    notes = planning.notes
    if asked.step:
        node = turn.graph.nodes[asked.step]
        goal = node.step.goal or ""
        achieve = [str(fact.with_terms(partial(_term, turn))) for fact in node.promises]
        if own := planning.delegations.get(asked.step):
            goal, notes, document = own.goal or goal, own.notes, None
            if node.step.parts is not None:
                parts = [state.plan.definitions[id] for id in node.step.parts]
                document = {"goal": goal, "steps": parts, "output": node.step.output}
    return shared_context(turn, asked, subplans.usable_tools(turn, asked.step))._with(
        goal=goal,
        constraints=tuple(objective.constraints),
        inputs=values.copy(turn.inputs),
        achieve=tuple(achieve),
        plan=Deferred(partial(_as_plan, document)),
        steps=_step_views(turn),
        failed_actions=_failed_actions(turn, asked.step),
        run_goal=objective.goal,
        answers=tuple((answer["question"], values.copy(answer["answer"])) for answer in objective.answers),
        notes=values.copy(notes),
        output_schema=None if asked.step else values.copy(state.started.output_schema),
    )


def shared_context(turn: TurnContext, asked: PlannerAsked, usable: Iterable[str]) -> PlannerContext:
    """What is the same in a run and in a conversation's turn."""
    state, config = turn.state, turn.config
    hidden = subplans.hidden_tools(turn, asked.step)
    visible = [config.specs[name] for name in usable if name not in hidden]
    allowed = [rule.tool for rule in config.policy.rules if rule.effect == "allow"]
    remaining = _remaining(turn, asked.step)
    tokens = {name: int(remaining[name]) for name in ("max_tokens", "max_planning_tokens") if name in remaining}
    transcript = state.planning.transcript_for(asked.step)
    return PlannerContext(
        goal="",
        # A turn's planner is always Planrail's own, which changes nothing that it is given.
        tools=tuple(visible if state.conversation else (ToolSpec.from_dict(spec.to_dict()) for spec in visible)),
        trigger=asked.trigger,
        scope=asked.scope,
        facts=Deferred(partial(_as_text, list(state.facts.true))),
        probed=tuple(sorted(config.probed)),
        open_step=asked.step,
        tenant=state.tenant,
        now=state.updated,
        _waivable=tuple(spec.name for spec in visible if any(fnmatchcase(spec.name, tool) for tool in allowed)),
        _history=Deferred(partial(_first, transcript.entries, len(transcript.entries))) if transcript else None,
        _last=transcript.last if transcript else None,
        refusals=tuple(
            Refusal(values.copy(refusal["decision"]), tuple(map(Diagnostic._from_dict, refusal["diagnostics"])))
            for refusal in state.planning.refusals
        ),
        remaining=remaining,
        meter=Meter(tokens.get("max_tokens"), remaining.get("max_cost"), tokens.get("max_planning_tokens")),
    )


def _first(entries: list[Json], count: int) -> tuple[Json, ...]:
    return tuple(entries[:count])


def _as_text(atoms: list[Atom]) -> tuple[str, ...]:
    return tuple(sorted(str(Fact(atom)) for atom in atoms))


def _as_plan(document: Json | None) -> Plan | None:
    return Plan.model_validate(document) if document else None


def _remaining(turn: TurnContext, open_step: str | None) -> dict[str, float]:
    remaining = {}
    for name, spent in turn.state.usage.by_limit().items():
        if (limit := getattr(turn.config.budget, name)) is not None:
            remaining[name] = limit - spent
    for name in StepBudget.model_fields:
        if own := subplans.remaining_budget(turn.state, open_step, name):
            remaining[name] = min(own.amount, remaining.get(name, own.amount))
    return remaining


def _term(turn: TurnContext, term: Any) -> str | Unknown:
    """A term that cannot be built is shown as it was written. The step then fails on it, and says why."""
    try:
        return join([build(term, turn.lookup_or_null)])
    except MissingValue:
        return join([fill(with_computed(term, str), str)])


def _changed_steps(turn: TurnContext) -> list[Task]:
    """Those that may differ from what a planner was last shown. Any revision but an addition makes that all of them."""
    steps, shown = turn.state.plan.steps, turn.indexes.shown
    added = list(islice(reversed(steps.values()), len(steps) - len(shown.views)))
    return [*(steps[id] for id in shown.unsettled), *reversed(added)]


def _is_settled(step: Task) -> bool:
    return step.state in ENDED and not any(call.effect == "maybe" or call.may_be_running for call in step.calls)


def _step_views(turn: TurnContext) -> LazyDict:
    shown, changed = turn.indexes.shown, _changed_steps(turn)
    shown.views |= {step.key: _view(turn, step) for step in changed}
    shown.unsettled = [step.key for step in changed if not _is_settled(step)]
    return LazyDict.of(shown.views)


def _view(turn: TurnContext, step: Task) -> Deferred[StepView]:
    """Each context gets its own copies of the values."""
    return Deferred(partial(_copy_of, _with_what_is_inside(turn, step)))


def _with_what_is_inside(turn: TurnContext, step: Task) -> StepView:
    view, plan = _view_of(turn, step), turn.state.plan
    if failed := first_failure(turn.state, step):
        view = replace(view, _failure=(failed.path, failed.error or ""))
    if step.items is None and step.body is None:
        return view
    inside = (it for it in step.inside() if it.items is None and (it.call or it.state == "failed"))
    return replace(view, _calls=tuple(_view_of(turn, it) for it in inside if "tool" in plan.definition_of(it)))


def _view_of(turn: TurnContext, task: Task) -> StepView:
    calls = task.calls if task.index is None or task.body else [task.call] if task.call else []
    is_reused = task.call is not None and task.call.task is not task
    has_items_to_show = task.items is not None and (task.state != "succeeded" or task.note)
    return StepView(
        state=task.state,
        tool=turn.state.plan.definition_of(task).get("tool"),
        arguments=task.call.requested_arguments if task.call else None,
        result=task.result,
        error=task.error,
        took_effect=any(call.is_in_effect for call in calls),
        reused=is_reused,
        for_earlier_goal=task.version <= turn.state.planning.goal_replaced_at,
        in_doubt=any(call.effect == "maybe" for call in calls),
        note=news_of(task, is_repeat=is_reused) if task.edits or task.call else task.note,
        items=tuple(_view_of(turn, item) for item in task.units()) if has_items_to_show else None,
    )


def _copy_of(view: StepView) -> StepView:
    own: dict[str, Any] = {"arguments": values.copy(view.arguments), "result": values.copy(view.result)}
    own["items"] = view.items and tuple(map(_copy_of, view.items))
    return StepView(**vars(view) | own)


def visible_labels(turn: TurnContext) -> list[Label]:
    """Those on all that a planner has been or is now shown: results, and the errors and facts of unfinished steps."""
    state, changed = turn.state, _changed_steps(turn)
    groups = [state.planning.labels_seen, *(step.labels for step in changed)]
    for task in (task for step in changed for task in (step, *step.inside())):
        if (call := task.call) is None:
            groups.append(task.labels)
        elif (task.error or task.state in ENDED) and (spec := turn.config.spec(call.intent.tool)):
            groups.append(task.labels or result_labels(spec, task.path, call.intent.labels or []))
        else:
            groups.append(call.intent.labels or [])
    if not turn.indexes.shown.views:  # a fact can outlast the step that reported it
        groups += [source.labels for source in state.facts.sources.values() if source]
    return merge_labels(*groups)


def _failed_actions(turn: TurnContext, open_step: str | None) -> tuple[str, ...]:
    """A failure is made good by a later try of its tool, or by an action that was planned after it."""
    calls, shown = turn.state.calls.all, turn.indexes.shown
    owed = shown.actions_not_passed
    for call in calls[shown.calls_seen :]:
        if call.intent.side_effects and call.intent.undoes is None:
            owed.append(call)
    if any(call.passed for call in owed):
        not_made_good: list[Call] = []
        for call in owed:
            if call.passed:
                not_made_good = [other for other in not_made_good if not _makes_good(call, other)]
            else:
                not_made_good.append(call)
        owed = not_made_good
    shown.actions_not_passed, shown.calls_seen = owed, len(calls)
    return tuple(dict.fromkeys(call.intent.tool for call in owed if _counts_against(turn, call, open_step)))


def _makes_good(later: Call, failed: Call) -> bool:
    return later.intent.tool == failed.intent.tool or later.task.version > failed.plan_version


def _counts_against(turn: TurnContext, call: Call, open_step: str | None) -> bool:
    """Whether the failed call is this planner's to answer for."""
    plan, id = turn.state.plan, call.task.root
    wholes = [whole for whole in plan.enclosing(id)[1:] if whole in plan.steps]
    is_within = open_step in wholes if open_step else all(plan.steps[whole].state != "succeeded" for whole in wholes)
    definitions = [task.definition or plan.definitions.get(id, {}) for task in scopes.lineage(call.task)]
    is_optional = any(it.get("optional") or it.get("on_item_failure") == "continue" for it in definitions)
    is_optional = is_optional and not call.task.appended
    is_for_this_goal = call.plan_version > turn.state.planning.goal_replaced_at
    return not call.is_open and is_within and not is_optional and is_for_this_goal

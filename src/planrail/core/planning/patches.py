"""What a decision asks of the plan: the steps to put in, and the ids to take out (None: all the unfinished rest)."""

import re
from collections.abc import Collection
from typing import Any

from planrail.checks.fields import read_leniently
from planrail.checks.report import Diagnostic
from planrail.core.planner_api import Decision, ToolCall
from planrail.core.turn import TurnContext
from planrail.plans.document import Plan, Step
from planrail.plans.references import NAME

Edit = tuple[Plan | None, list[str] | None, list[Diagnostic]]


def edit_for(turn: TurnContext, decision: Decision, open_step: str | None) -> Edit:
    document, remove = _document(turn, decision, open_step)
    proposed, found = read_leniently(document)
    if proposed and open_step:
        return _as_parts(turn, proposed, remove, decision, open_step, found)
    if proposed and turn.state.plan.version:
        if turn.state.plan.undoes_on_failure and proposed.on_failure != "compensate":
            message = "The run undoes its effects if it fails, and a revision cannot change that."
            hint = "Write on_failure: compensate."
            found.append(Diagnostic("goal_dropped", message, hint, severity="warning", path=("on_failure",)))
        proposed = _keeping_goals(turn, proposed)
    return proposed, remove, found


def _document(turn: TurnContext, decision: Decision, open_step: str | None) -> tuple[Any, list[str] | None]:
    state = turn.state
    if decision.decision == "plan":
        return decision.plan, None
    header = {} if open_step else {"goal": state.objective.goal, **state.plan.header}
    if decision.decision == "finish":
        return {"steps": [], "output": decision.output}, []
    if decision.decision == "patch":
        return {**header, "steps": decision.upsert}, decision.remove
    steps = _new_steps(turn, decision)
    earlier: Collection[str]
    if open_step:
        earlier = turn.graph.nodes[open_step].step.parts or []
        last = [id for id in earlier if not any(node.id in earlier for node in turn.graph.nodes[id].followers)]
        results = [f"${{{step['id']}}}" for step in steps]
        header = {"output": results[0] if len(steps) == 1 else results}
    else:
        earlier = state.plan.steps
        last = list(turn.graph.last_steps) if state.plan.version else []
        header["partial"] = True
    # Going on with another call is how a planner that works call by call repairs a failed one.
    failed = [task.key for task in turn.queues.failed if task.appended and task.key in earlier]
    excused = [{**state.plan.definitions[id], "optional": True} for id in failed]
    return {**header, "steps": [*excused, *({**step, "after": last} for step in steps)]}, []


def _new_steps(turn: TurnContext, decision: Decision) -> list[dict[str, Any]]:
    steps: dict[str, dict[str, Any]] = {}
    taken = turn.state.plan.steps
    for call in decision.calls or [
        ToolCall(tool=decision.tool or "", arguments=decision.arguments, version=decision.version)
    ]:
        stem = "_".join(re.findall(NAME, call.tool))[:100] or "call"
        numbered = (f"{stem}_{n}" for n in range(len(taken) + len(steps) + 1, 10**9))
        id = next(name for name in numbered if name not in taken and name not in steps)
        steps[id] = {"id": id, "tool": call.tool, "arguments": call.arguments, "version": call.version}
    return list(steps.values())


def _keeping_goals(turn: TurnContext, proposed: Plan) -> Plan:
    """A revision cannot become valid by promising less. Only the user's new goal sets the old promises aside."""
    old = turn.graph.plan
    update: dict[str, Any] = {"inputs": {**proposed.inputs, **old.inputs}}
    if turn.state.plan.undoes_on_failure:
        update["on_failure"] = "compensate"
    if turn.state.planning.amending != "new_goal":
        for name in ("achieve", "success_criteria"):
            update[name] = _union(getattr(old, name), getattr(proposed, name))
    return proposed.model_copy(update=update)


def _as_parts(
    turn: TurnContext, expansion: Plan, remove: list[str] | None, decision: Decision, id: str, found: list[Diagnostic]
) -> Edit:
    """The planner of an open step changes that step's parts, and nothing outside them."""
    node = turn.graph.nodes[id]
    whole, own = node.step, node.step.parts or []
    needs = [other for other in node.needs if other not in own]
    follows = [other for other in node.follows if other not in own and other not in needs]
    found += _out_of_bounds(turn, expansion, remove, whole)
    parts = []
    for step in expansion.steps:
        if step.id in own or step.id not in turn.graph.nodes:
            update: dict[str, Any] = {
                "depends_on": _union(step.depends_on, needs),
                "after": _union(step.after, follows),
            }
            update["optional"] = step.optional or whole.optional
            if step.tool is None and step.planner is None and id in turn.state.planning.delegations:
                update["planner"] = turn.state.planning.delegations[id].planners[-1]
            parts.append(step.model_copy(update=update))
    keeps_output = expansion.output is None and remove is not None
    whole = whole.model_copy(
        update={
            "parts": _union(own, [part.id for part in parts]),
            "output": whole.output if keeps_output else expansion.output,
            "achieve": _union(whole.achieve, expansion.achieve),
            "success_criteria": _union(whole.success_criteria, expansion.success_criteria),
            "partial": whole.planner is not None and decision.decision != "finish",
        }
    )
    unwanted = [other for other in own if remove is None or other in remove]
    return turn.graph.plan.model_copy(update={"steps": [*parts, whole]}), unwanted, found


def _out_of_bounds(turn: TurnContext, expansion: Plan, remove: list[str] | None, whole: Step) -> list[Diagnostic]:
    own, nodes = whole.parts or [], turn.graph.nodes
    found = [
        Diagnostic("unknown_dependency", f'remove names "{id}", which is not a part of "{whole.id}".', "Leave it in.")
        for id in remove or ()
        if id not in own
    ]
    for step in expansion.steps:
        if step.id in nodes and step.id not in own:
            found.append(
                Diagnostic("duplicate_id", f'The plan already has a step "{step.id}".', "Use a new id.", step.id)
            )
        elif step.parts and step.parts != (nodes[step.id].step.parts if step.id in nodes else None):
            found.append(Diagnostic("bad_field", '"parts" is for the runtime to write.', "Remove it.", step.id))
    if expansion.assumptions or (expansion.on_failure == "compensate" and not turn.state.plan.undoes_on_failure):
        message = '"assumptions" and "on_failure" are for a whole run, and this plan is for one step.'
        found.append(Diagnostic("bad_field", message, "Move them to the run's plan.", whole.id))
    return found


def _union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))

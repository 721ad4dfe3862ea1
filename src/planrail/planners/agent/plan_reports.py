"""What the agent is told of a plan that it wrote in Python: what it returned and did, but no result on the way."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext, StepView
from planrail.core.state.planning import PLAN_HAS_RUN, PLAN_STOPPED
from planrail.planners.agent import results
from planrail.planners.agent.toolbox import Toolbox
from planrail.planners.llm import truncation
from planrail.text import shorten

_MOST_LISTED = 50
_UNDER_WAY = ("running", "unknown")


def of_a_turn(context: PlannerContext, toolbox: Toolbox, ids: Sequence[str], remark: str) -> dict[str, Any]:
    """The fields of the answer to the model's call. `ids` are the plan's calls."""
    assert context._news
    report, notes = _calls(context, toolbox, ids) | (context._news.plan_outcome or {}), [remark]
    if len(values.as_text(report.get("returned"))) > (limit := results.size_limit(context)):
        report["returned"] = truncation.outline(report["returned"], min(limit, 2000))
        notes.append("What it returned is too large, so only its start follows.")
    return {"note": " ".join(notes), **({"result": report} if ids or context._news.plan_outcome else {})}


def of_a_run(context: PlannerContext, toolbox: Toolbox, ids: Sequence[str], returning: str) -> dict[str, Any]:
    """`ids` are the plan's steps, of which `returning` has the function's result."""
    ids = [id for id in ids if id in context.steps]
    report = _calls(context, toolbox, ids)
    if returning in ids and context.steps[returning].state == "succeeded":
        shown = results.of_call(context, returning)
        note = " ".join(filter(None, [PLAN_HAS_RUN, shown.pop("note", None)]))
        return shown | {"note": note, "result": report | {"returned": shown["result"]}}
    if failure := next(filter(None, (context.steps[id]._failure for id in ids)), None):
        path, error = failure
        line = context.plan.source_lines.get(path) if context.plan else None
        report["stopped"] = ({"at": line.at, "code": line.text} if line else {}) | {"error": shorten(error, 2000)}
    return {"note": PLAN_STOPPED, "result": report}


def is_under_way(context: PlannerContext, ids: Sequence[str]) -> bool:
    return any(context.steps[id].state in _UNDER_WAY for id in ids if id in context.steps)


def _calls(context: PlannerContext, toolbox: Toolbox, ids: Sequence[str]) -> dict[str, Any]:
    """Those with side effects are counted. Any that failed, or that the model should know more of, is listed."""
    reading = {spec.name for spec in context.tools if not spec.has_side_effects}
    steps = [context.steps[id] for id in ids]
    calls = [call for step in steps for call in (step._calls if step._calls is not None else [step]) if call.tool]
    actions = [call for call in calls if call.tool not in reading]
    made = Counter(toolbox.name_of(call.tool) for call in actions if call.state == "succeeded")
    lists = {
        "failed": [call for call in calls if call.state == "failed"],
        "unfinished": [call for call in actions if _is_unfinished(context, call)],
        "with_a_remark": [call for call in actions if call.state == "succeeded" and call.note],
    }
    report: dict[str, Any] = {"calls_with_side_effects": dict(made)}
    for name, found in lists.items():
        more = [f"and {len(found) - _MOST_LISTED:,} more"] if len(found) > _MOST_LISTED else []
        report |= {name: [*(_call(context, toolbox, it) for it in found[:_MOST_LISTED]), *more]} if found else {}
    return report


def _is_unfinished(context: PlannerContext, call: StepView) -> bool:
    if call.state in ("succeeded", "failed"):
        return False
    has_begun = call.state in _UNDER_WAY or call.in_doubt or call.took_effect
    return has_begun or (context._news is not None and call.state != "cancelled")


def _call(context: PlannerContext, toolbox: Toolbox, call: StepView) -> dict[str, Any]:
    said = call.note if call.state == "succeeded" else results.trouble(context, call)
    return {"tool": toolbox.name_of(call.tool), **results.arguments_of(call), "note": shorten(said or "", 1000)}

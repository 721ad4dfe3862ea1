"""How results are shown to the agent: whole up to a size, and past it by a reference that it can read or pass on."""

from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext, StepView
from planrail.models import files
from planrail.planners.llm import truncation
from planrail.plans.references import BadReference, MissingValue, Reference, escape, parse


def size_limit(context: PlannerContext) -> int:
    return context._result_size or truncation.WIDTH


def of_call(context: PlannerContext, id: str) -> dict[str, Any]:
    """The fields of a tool's entry in the history."""
    step = context.steps[id]
    if step.state != "succeeded":
        return {"result": trouble(context, step), "failed": step.state in ("failed", "cancelled")}
    withheld = context._news.withheld if context._news else None
    if withheld == "all":
        return {
            "note": f"It succeeded. Its result, ${{{id}}}, is left out: the provider refused a request that held it."
        }
    result, attached = files.taken_from(step.result)
    shown, note = _within_limit(context, id, result)
    if attached and withheld:
        attached, note = [], "Its files are left out: the provider refused a request that held them."
    notes = " ".join(filter(None, [step.note, note]))
    return {
        "result": shown,
        "step": id,
        **({"note": notes} if notes else {}),
        **({"files": attached} if attached else {}),
    }


def of_step(context: PlannerContext, id: str, name: str) -> dict[str, Any]:
    """For a call that the model did not make by itself, so it says which call it is. `name` is the tool's."""
    step = context.steps[id]
    report: dict[str, Any] = {**({"tool": name} if name else {}), **arguments_of(step), "state": step.state}
    if step.state == "succeeded":
        shown = of_call(context, id)
        report |= {field: shown[field] for field in ("result", "note", "files") if field in shown}
    else:
        report["note"] = trouble(context, step)
    if step.items:
        report["items"] = [
            {**arguments_of(it), "state": it.state, **({"error": it.error} if it.error else {})}
            | ({"took_effect": True} if it.took_effect and it.state != "succeeded" else {})
            for it in step.items
        ]
    return report


def arguments_of(step: StepView) -> dict[str, Any]:
    return {} if step.arguments is None else {"arguments": truncation.cut(step.arguments)}


def trouble(context: PlannerContext, step: StepView) -> str:
    """A conversation words this itself, as it does for any other agent."""
    if context._news:
        return step.note or step.state
    if step.state in ("running", "unknown") and not step.items:
        return "It is still under way. You will be told how it ends, so do not repeat it."
    if step.state == "skipped":
        return f"Skipped: {step.error}."
    if step.state != "failed":
        done = "Only some of its calls were made." if step.took_effect else "It was not made."
        return (
            "It was undone."
            if step.state == "compensated"
            else f"{done} It may have taken effect."
            if step.in_doubt
            else done
        )
    effect = " It took effect all the same." if step.took_effect and not step.items else ""
    doubt = " It may have taken effect." if step.in_doubt else ""
    return f"{step.tool or 'It'} failed: {(step.error or '').rstrip('.')}.{effect}{doubt} {step.note or ''}".rstrip()


def _within_limit(context: PlannerContext, path: str, value: Any) -> tuple[Any, str | None]:
    size, limit = len(values.as_text(value)), size_limit(context)
    if size <= limit:
        return value, None
    what = f"This list of {len(value):,} items" if isinstance(value, list) else "This"
    note = f"{what} has {size:,} characters, so only its start follows. Its reference is ${{{path}}}."
    if context._result_size:
        note += (
            " Use read_result to see any part. To pass it or a part of it to a tool, write just the reference as the "
            "argument."
        )
    return truncation.outline(value, min(limit, 2000)), note


def of_inputs(context: PlannerContext) -> str:
    lines = []
    for name, value in context.inputs.items():
        shown, note = _within_limit(context, f"inputs.{name}", value)
        lines.append(f"- {name}: {note} {shown}" if note else f"- {name} = {values.dumps(shown)}")
    return "\n".join(lines)


def read(context: PlannerContext, arguments: dict[str, Any]) -> dict[str, Any]:
    text, start = values.as_text(arguments.get("reference", "")).strip(), arguments.get("start", 0)
    reference = _reference(context, text if text.startswith("${") else f"${{{text}}}")
    if reference is None or type(start) is not int or start < 0:
        return {"result": "Give a reference that came with a result, and any start as a whole number.", "failed": True}
    path = reference.paths[0]
    try:
        part = path.follow(dict(context.inputs) if path.root == "inputs" else context.steps[path.root].result)
    except MissingValue as error:
        return {"result": str(error), "failed": True}
    whole, end = values.as_text(part), start + size_limit(context)
    if not start and len(whole) <= end:
        return {"result": part}
    more = f" To read on, give start={end}." if end < len(whole) else ""
    return {
        "result": whole[start:end],
        "note": f"Characters {start:,} to {min(end, len(whole)):,} of {len(whole):,}.{more}",
    }


def as_template(context: PlannerContext, arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments are literal, except one that is just a reference to a result, which passes that result on."""
    return {name: value if _reference(context, value) else escape(value) for name, value in arguments.items()}


def _reference(context: PlannerContext, text: Any) -> Reference | None:
    try:
        found = parse(text) if isinstance(text, str) and text.startswith("${") else None
    except BadReference:
        return None
    if not isinstance(found, Reference) or len(found.paths) > 1:
        return None
    path = found.paths[0]
    is_an_input = path.root == "inputs" and path.segments[:1] and path.segments[0] in context.inputs
    return found if is_an_input or path.root in context.steps else None

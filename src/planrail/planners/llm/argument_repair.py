"""Repairs small mistakes in a model's calls, where only one thing can be meant."""

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.planners.llm.tool_calling import ProposedCall
from planrail.tools.spec import ToolSpec


def repair_names(call: ProposedCall, spec: ToolSpec) -> tuple[ProposedCall, list[str]]:
    """Renames each misnamed argument of a read-only call to the one name it can mean, with a remark on each.

    No value is changed or left out. An argument that fits no parameter stays, for the check to refuse.
    """
    arguments = dict(call["arguments"])
    takes = spec.takes
    remarks = []
    strays = [name for name in arguments if name not in takes.fields and takes.child(name) is None]
    missing = [name for name in takes.required if name not in arguments and name in takes.fields]
    for name in strays:
        meant = [other for other in takes.fields if other not in arguments and other.casefold() == name.casefold()]
        # A number under another name may be in another unit.
        if not meant and len(strays) == len(missing) == 1 and isinstance(arguments[name], str):
            meant = missing
        if meant and not takes.fields[meant[0]].complaint(arguments[name]):
            arguments[meant[0]] = arguments.pop(name)
            remarks.append(f'The model\'s "{name}" is taken as "{meant[0]}" of {spec.name}.')
    return {**call, "arguments": arguments}, remarks


def without_repeats(context: PlannerContext, calls: list[ProposedCall]) -> list[ProposedCall]:
    """Drops a repeat of an idempotent call, unless a call with side effects comes between the two."""
    specs = {spec.name: spec for spec in context.tools}
    kept: list[ProposedCall] = []
    since_action: set[str] = set()
    for call in calls:
        spec = specs.get(call["tool"])
        digest = values.digest([call["tool"], call["arguments"]])
        if spec and spec.idempotent and digest in since_action:
            continue
        if spec is None or spec.has_side_effects:
            since_action = set()
        since_action.add(digest)
        kept.append(call)
    return kept

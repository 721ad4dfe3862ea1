"""What a call rests on: the resources behind the results that hold its arguments, and behind its preconditions."""

from planrail.core.conversation.provenance import leaves
from planrail.core.events import BasisFixed
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.state.task import Reading
from planrail.core.turn import TurnContext
from planrail.text import listed
from planrail.tools.resources import display


def fix(turn: TurnContext, call: ResolvedCall) -> bool:
    """Records the call's basis as it now is. Returns whether that is news."""
    readings = _now(turn, call)
    if readings == (call.task.basis or {}):
        return False
    turn.emit(BasisFixed(call.task.key, {name: list(reading) for name, reading in readings.items()}))
    return True


def _now(turn: TurnContext, call: ResolvedCall) -> dict[str, Reading]:
    """A caller that has read a resource again knows how it is now, whichever result it took a value from.

    A fact is not renewed by that. The call that gave it must be made again.
    """
    assert turn.state.conversation
    last_read, readings = turn.state.conversation.last_read, dict[str, Reading]()
    for text in dict.fromkeys(leaves(call.requested)):
        if holder := turn.heard.in_a_result(text):
            readings |= {name: last_read[name] for name in holder.basis or ()}
    for supplier in filter(None, (turn.state.facts.sources.get(fact.atom) for fact in call.needs)):
        is_repeatable = supplier.call is not None and (
            supplier.call.intent.idempotent or not supplier.call.intent.side_effects
        )
        for name, reading in (supplier.basis or {}).items():
            if not is_repeatable:
                readings.setdefault(name, last_read[name])
            elif name not in readings or readings[name].version == last_read[name].version:
                readings[name] = reading._replace(through=reading.through or supplier.key)
    return readings


def changed(turn: TurnContext, call: ResolvedCall, versions: dict[str, str]) -> dict[str, Reading]:
    """Those that have changed, other than by the conversation's own writes."""
    chains = turn.state.resources.own_writes
    return {
        name: reading
        for name, reading in (call.task.basis or {}).items()
        if versions.get(name, reading.version) != reading.version
        and not (name in chains and chains[name].leads(reading.version, versions[name], 0))
    }


def what_changed(turn: TurnContext, readings: dict[str, Reading]) -> str:
    names = listed(display(name, turn.config.folder) for name in readings)
    readers = listed(_tools(turn, [reading.task for reading in readings.values()]))
    return f"{names} has changed since {readers} read it"


def what_to_redo(turn: TurnContext, readings: dict[str, Reading]) -> str:
    tasks = [reading.task for reading in readings.values()]
    tasks += [reading.through for reading in readings.values() if reading.through]
    return f"Call {', then '.join(_tools(turn, tasks))} again, and then decide afresh"


def _tools(turn: TurnContext, tasks: list[str]) -> list[str]:
    return list(dict.fromkeys(turn.state.plan.definitions[task]["tool"] for task in tasks))

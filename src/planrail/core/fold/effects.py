"""The one account of what each call did to the world: no, maybe, yes or undone.

A call with side effects is `maybe` from its start. Only its own report, `reconcile` or a person makes it `no` or `yes`.
"""

from typing import Any

from planrail.core import events as e
from planrail.core.fold.shared import (
    set_call_effect,
    settle,
)
from planrail.core.state import Call, Effect, RunState, WriteChain
from planrail.tools.resources import first_overlap


def set_effect(state: RunState, call: Call, effect: Effect) -> None:
    if not call.intent.side_effects or call.intent.undoes is not None:
        return
    set_call_effect(state, call, effect)
    if effect == "maybe" and not call.is_open:
        state.calls.doubtful[call.id] = state.calls.doubtful_by_digest.setdefault(call.intent.digest, {})[call.id] = (
            call
        )
    elif call.id in state.calls.doubtful:
        end_doubt(state, call)


def end_doubt(state: RunState, call: Call) -> None:
    del state.calls.doubtful[call.id], state.calls.doubtful_by_digest[call.intent.digest][call.id]


def settle_unknown(state: RunState, call: Call, happened: bool, result: Any) -> None:
    """On the word of `reconcile` or of a person."""
    settle(state, call, happened, result)
    set_effect(state, call, "yes" if happened else "no")


def effect_of(call: Call, ended: e.CallEnded) -> Effect:
    if ended.outcome in ("returned", "unstorable") or (call.intent.snapshots and ended.changes):
        return "yes"
    return "no" if ended.outcome in e.CLEAN else "maybe"


def count_attempts_as_one(state: RunState, call: Call) -> None:
    """An idempotent call that broke off and its repeat have one effect between them."""
    for other in list(state.calls.doubtful_by_digest.get(call.intent.digest, {}).values()):
        if other is not call and other.intent.idempotent and is_repeat(state, other, call.task.key, call.id):
            kept, merged = (call, other) if call.is_in_effect else (other, call)
            set_effect(state, merged, "no")
            merged.counted_in, kept.counts_others = kept, True
            if merged is call:
                return


def is_repeat(state: RunState, first: Call, task: str, second: int) -> bool:
    """It is no repeat if something between the two may have changed what they act on.

    That is a write to their resources or, where two steps made them, any other call of their tool.
    """
    tool = None if first.task.key == task else first.intent.tool
    writes = first.intent.writes or ()
    if not (tool or writes):
        return True
    between = [call.intent for call in state.calls.all[first.id + 1 : second] if call.effect != "no"]
    others = [intent for intent in between if intent.digest != first.intent.digest]
    return not any(other.tool == tool or first_overlap(writes, other.writes or ()) for other in others)


def take_late_report(state: RunState, call: Call, ended: e.CallEnded) -> None:
    """A call that had been given up on has stopped. That changes no step, but it may change the account."""
    whole, reported = call, effect_of(call, ended)
    while whole.counted_in:
        whole = whole.counted_in
    if whole.undone:
        if call.may_be_running and reported != "no":  # it may have acted after its undo
            call.counted_in = None
            _take(state, call, reported, ended.result)
    elif reported == "yes" and not whole.is_in_effect:
        _take(state, whole, "yes", ended.result)
    elif reported == "no" and call.effect == "maybe" and call.may_be_running and not call.counts_others:
        set_effect(state, call, "no")


def _take(state: RunState, call: Call, effect: Effect, result: Any) -> None:
    set_effect(state, call, effect)
    call.result = result


def note_own_writes(state: RunState, call: Call, changes: dict[str, list[str]]) -> None:
    """A step that read what the run then wrote itself is not stale."""
    call.changes = changes
    for resource, (before, after) in changes.items():
        seen = state.resources.readers.get(resource, {})
        if before in seen:
            smaller, larger = sorted([seen.pop(before), seen.pop(after, set())], key=len)
            larger |= smaller
            seen[after] = larger
        _extend(state.resources.own_writes, resource, before, after, call)
        if call.intent.approval:
            _extend(state.resources.approved_writes, resource, before, after, call)


def _extend(chains: dict[str, WriteChain], resource: str, before: str, after: str, call: Call) -> None:
    chain = chains.get(resource)
    if chain is None or chain.latest != before:
        chain = chains[resource] = WriteChain(before)
    chain.replaced_by[before], chain.latest = call.id, after

"""The `Origin` of a call that a conversation's caller makes."""

from typing import Any

from planrail import values
from planrail.core.chat.progress import chat_of
from planrail.core.conversation import basis, plans
from planrail.core.conversation.provenance import leaves
from planrail.core.events import Prepared
from planrail.core.execution import reuse
from planrail.core.execution.gate_outcomes import CheckAgain, GateOutcome, OverBudget, Refused
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.limits import limit_on_call
from planrail.core.queues import NOTHING_WATCHED, Watchlist
from planrail.core.state import Call
from planrail.core.turn import TurnContext
from planrail.policy.verdicts import Verdict, also_asking
from planrail.text import brief, listed
from planrail.tools.resources import scheme_of

NOWHERE = "written by the agent; in no earlier result or message"


def tightened(turn: TurnContext, call: ResolvedCall, verdict: Verdict, prepared: Prepared | None) -> Verdict:
    if not call.spec.has_side_effects:
        return verdict
    if earlier := _repeated(turn, call):
        did = "has already taken effect" if earlier.is_in_effect else "may have taken effect"
        why = f"an equal call, {earlier.task.key}, {did}"
        verdict = also_asking(verdict, why, concern=f"it repeats {earlier.task.key}")
    if call.task.basis and prepared and prepared.versions:
        changed = basis.changed(turn, call, prepared.versions)
        if lasting := {name: reading for name, reading in changed.items() if not reading.can_redo}:
            why = basis.what_changed(turn, lasting)
            verdict = also_asking(verdict, why, concern=why)
    return verdict


def _repeated(turn: TurnContext, call: ResolvedCall) -> Call | None:
    """The latest call whose effect this one would add to."""
    if call.spec.idempotent and call.requested is call.arguments:
        return None
    for other in reversed(reuse.equal_calls(turn, call)):
        # Its own attempt can be in doubt only if that was made while the policy only watched.
        is_safe_retry = other.task is call.task and other.intent.idempotent
        if other.may_be_in_effect and not is_safe_retry and reuse.adds_to(other, call):
            return other
    return None


def refusal(turn: TurnContext, call: ResolvedCall) -> GateOutcome | None:
    """The budget is for a turn's calls. Any other caller owns its own loop."""
    current = chat_of(turn.state).open
    if current and call.task in current.tasks and (limit := limit_on_call(turn, call.spec.name, call.spec.cost)):
        return OverBudget(limit)
    return None


def rests_on(turn: TurnContext, call: ResolvedCall) -> Watchlist:
    if not call.task.basis:
        return NOTHING_WATCHED
    return Watchlist(name for name in call.task.basis if scheme_of(name) in turn.config.versioned)


def if_stale(turn: TurnContext, call: ResolvedCall, versions: dict[str, str]) -> GateOutcome | None:
    changed = basis.changed(turn, call, versions)
    if changed and basis.fix(turn, call):  # the caller has read it again since it first asked
        return CheckAgain()
    if to_redo := {name: reading for name, reading in changed.items() if reading.can_redo}:
        return Refused("stale", f"{basis.what_changed(turn, to_redo)}. {basis.what_to_redo(turn, to_redo)}")
    return None


def covering_approval(turn: TurnContext, call: ResolvedCall, verdict: Verdict) -> str | None:
    return plans.covering(turn, call, verdict)


def note(turn: TurnContext, call: ResolvedCall) -> str | None:
    return None


def sources(turn: TurnContext, call: ResolvedCall) -> dict[str, str]:
    task = call.task
    given = turn.state.plan.definitions[task.key]["arguments"]

    def source(name: str) -> str:
        if name in (task.edits or ()):
            return "an approver's edit"
        if name not in given:
            return "the tool's default"
        found = _appearances(turn, given[name])
        if values.digest(given[name]) != values.digest(call.arguments[name]):
            found += f"; the tool's own types made it from {brief(given[name], 72)}"
        return found

    return {name: source(name) for name in call.arguments}


def _appearances(turn: TurnContext, value: Any) -> str:
    places: dict[str, None] = {}
    texts, unseen = list(dict.fromkeys(leaves(value))), []
    for text in texts:
        found = ["the user's message"] if turn.heard.is_in_a_message(text) else []
        if holder := turn.heard.in_a_result(text):
            labels = ", ".join(sorted({label for label, _ in holder.labels}))
            found.append(f"the result of {holder.key}" + (f" ({labels})" if labels else ""))
        places |= dict.fromkeys(found)
        unseen += [] if found else [brief(text, 40)]
    if not places:
        return NOWHERE if texts else "written by the agent"
    return listed(places, 5) + (f"; but {listed(unseen, 5)}: {NOWHERE}" if unseen else "")

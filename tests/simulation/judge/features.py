"""Names what an event shows a history to include, so that the search's coverage can be counted."""

from planrail.core import events as e
from simulation.judge.ledger import step_of
from simulation.tools import SPECS


def features_of(event, ledger):
    """`ledger` is as it was before the event."""
    match event:
        case e.ItemsListed() if type(ledger.definitions[step_of(event.step)]["for_each"]) is str:
            has_begun = any(step_of(call.task) == event.step for call in ledger.calls.values())
            yield "items are listed again" if has_begun else "items come from a read"
        case e.Answered(edits={}) if event.edits:
            yield "an approver edits"
        case e.Answered(value="redo"):
            yield "a person says redo"
        case e.RequestOpened():
            yield f"a request: {event.topic}"
        case e.CallStarted(undoes=None):
            if event.once:
                yield "a once key, on a retry" if event.attempt > 1 else "a once key"
            if event.writes and any(call.writes == event.writes for call in ledger.calls.values()):
                yield "a shared resource"
        case e.CallStarted():
            yield f"an undo for a {ledger.undo_cause}"
        case e.CallEnded(outcome="failed_in_doubt"):
            yield "a call fails in doubt"
        case e.CallEnded(outcome="error" | "timeout" | "interrupted" | "lost"):
            spec = SPECS[ledger.calls[event.call].tool]
            if spec.idempotent and spec.has_side_effects:
                yield "an idempotent call breaks off"
            if spec.untrusted or spec.sensitive:
                yield "a labelled error"
        case e.TaskEnded(reused=True):
            yield "a result is reused"
        case e.WentStale():
            yield "stale work"
        case e.PlanAccepted():
            yield from _of_a_plan(event, ledger)


def _of_a_plan(event, ledger):
    if event.header.get("inputs", {}).keys() - ledger.inputs.keys():
        yield "a planner declares an input"
    if event.version > 1 and event.header.get("on_failure") != ledger.header.get("on_failure"):
        yield "a planner changes on_failure"
    for name, steps in (("retries", event.retry), ("redefines", event.reset), ("removes", event.remove)):
        if steps:
            yield f"a revision {name}"

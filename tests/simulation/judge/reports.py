"""What the console says of a run at rest is what happened in the world."""

from planrail.core import events as e
from planrail.core.run_labels import label_of
from planrail.journal.records import History
from planrail.server import effects, overview, request_details, step_details
from planrail.server.request_records import record_of
from simulation.judge.complaints import require


def are_true(judge, run, state, turns, *, thoroughly):
    events = [event for turn in turns for event in turn.events]
    started = {it.approval: it for it in events if type(it) is e.CallStarted and it.approval}
    for id, request in state.requests.all.items():
        record = record_of(state, request)
        answered = [it.by for it in events if type(it) is e.Answered and it.request == id]
        require({it["by"] for it in record["answers"]} <= set(answered), "an answer is one that was given", record)
        require(record["answers"] or request.status not in ("granted", "used", "rejected"), "an answer is kept", record)
        require("changed, stopped or made stale" not in record["status"], "a void request gives its cause", record)
        if request.opened.topic == "call" and record["outcome"]:
            _outcome_is_true(judge, run, record["outcome"], started.get(id), has_ended=bool(state.ended))
    if label_of(state) == "rolled_back":
        require(not judge.world.standing(run), "a run that is called rolled back has left no effect", run)
    if thoroughly:
        judge.drew("the console's pages")
        history = History(turns, [])
        shown = sum(
            group["calls"] for group in overview.overview(history, state)["effects"] if group["effect"] != "undone"
        )
        require(shown >= len(judge.world.standing(run)), "every effect is counted", effects.groups(state))
        for request in state.requests.all.values():
            request_details.describe(history, state, request)


def _outcome_is_true(judge, run, outcome, intent, *, has_ended):
    said = outcome["state"]
    require(not has_ended or said not in ("pending", "running"), "an ended run promises no call", outcome)
    require(
        (intent is None) == (said == "not_made") or said == "pending", "a call that was started is told of", outcome
    )
    if intent is None or not intent.side_effects or intent.idempotent:  # its attempts cannot be told apart
        return
    has_happened = judge.world.has_happened(run, intent.call)
    if said == "succeeded":
        require(has_happened, "a call that is shown as made was made", outcome)
    if outcome["text"] == "The call failed.":
        require(not has_happened, "a call that is shown as simply failed did nothing", outcome)
    if said == "undone":
        require(not judge.world.effect_of[run, intent.call].is_in_effect, "a call that is shown as undone is", outcome)


def of_steps_are_true(state, standing):
    """For plans with bodies. `standing` counts the effects that the ledger has in the world."""
    shown = sum(group["calls"] for group in effects.groups(state) if group["effect"] != "undone")
    require(shown >= standing, "every effect is counted", effects.groups(state))
    require(not standing or label_of(state) != "rolled_back", "a run that is called rolled back has left no effect")
    for request in state.requests.all.values():
        outcome = record_of(state, request)["outcome"]
        require(not outcome or outcome["state"] not in ("pending", "running"), "an ended run promises no call", outcome)
    for key, task in state.plan.tasks.items():
        if task.items:
            listed = [row["state"] for row in step_details.parts(state, key, None, 200, 0)["items"]]
            failed = sum(item.state == "failed" for item in task.items)
            require(listed[:failed] == ["failed"] * failed, "failed items come first", listed)

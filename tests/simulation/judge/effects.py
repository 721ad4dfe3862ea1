"""Rules 2, 4, 5 and 7: when a call may start, and that no effect is repeated."""

from simulation.judge.complaints import require
from simulation.judge.ledger import step_of, steps_tag
from simulation.tools import SPECS, content, exactly, once_key


def is_due(judge, intent):
    ledger, id = judge.ledger, step_of(intent.task)
    require(not (ledger.ending or ledger.is_cancelled), "nothing starts once a run has ended or been cancelled", intent)
    require(ledger.parents[id] <= ledger.ended_tasks.keys(), "dependencies come first", intent)
    needs = [ledger.ended_tasks[other].state for other in ledger.definitions[id].get("depends_on", ())]
    require(set(needs) <= {"succeeded"}, "dependencies come first", intent)
    require(intent.tool != "ship" or judge.world.is_open, "a precondition holds", intent)


def keeps_its_arguments(judge, intent):
    """A retry with a new generated id would be a second call."""
    earlier = [call for call in judge.ledger.calls.values() if call.task == intent.task and call.undoes is None]
    if intent.attempt > 1 and intent.idempotent and (judge.run, earlier[-1].call) in judge.world.performed:
        was_edited = content(intent.tool, intent.arguments) != content(intent.tool, earlier[-1].arguments)
        require(was_edited or intent.arguments == earlier[-1].arguments, "a retry keeps its generated id", intent)


def rests_on_fresh_work(judge, intent):
    ledger = judge.ledger
    ledger.rests_on[intent.call] = ledger.calls_before(intent.task)
    for call in ledger.rests_on[intent.call]:
        if read := ledger.calls[call].reads:
            since = judge.world.writes[ledger.read_at[call] : judge.since]
            is_stale = any(write.resource in read and write.run != judge.run for write in since)
            require(not is_stale, "no effect rests on stale work", intent)


def has_its_resources(judge, intent):
    others = [job.call.intent for shell in judge.shell.history.shells for job in shell.jobs.calls()]
    taken = {name for other in others for name in other.writes or ()}
    require(taken.isdisjoint(intent.writes or ()), "one writer at a time", intent)


def is_no_repeat(judge, intent):
    """Asked just before the call takes effect."""
    ledger, standing = judge.ledger, judge.world.standing()
    if key := once_key(intent):
        rivals = [effect.intent for effect in standing if once_key(effect.intent) == key]
        is_retry = intent.idempotent and all(exactly(rival) == exactly(intent) for rival in rivals)
        require(is_retry or not rivals, "a once key is used once", intent)
    if intent.idempotent or steps_tag(intent.arguments) in ledger.may_list_twice:
        return
    contents, tag = ledger.contents(intent), intent.arguments["tag"]
    equal = [effect for effect in standing if effect.run == judge.run and contents & ledger.contents(effect.intent)]
    allowed = ledger.written[steps_tag(intent.arguments)] + ledger.repeats_allowed[tag]
    if equal:
        judge.drew("an equal call is made on purpose")
        require(len(equal) < allowed, f"an effect is not repeated{_circumstance(equal[-1].intent, intent)}", intent)


def _circumstance(earlier, intent):
    if content(earlier.tool, earlier.arguments) != content(intent.tool, intent.arguments):
        return " after an edit"
    if earlier.version != intent.version:
        return " under a new version"
    return " on a shared resource" if intent.writes else ""


def made_what_was_meant(judge):
    """In a plan that ran as it was written, each step that succeeded made a call of its own."""
    ledger = judge.ledger
    if ledger.upheavals:
        return
    for end in ledger.ended_tasks.values():
        intent = ledger.calls.get(end.call)
        if end.state == "succeeded" and intent and intent.side_effects and not SPECS[intent.tool].once:
            has_acted = (judge.run, end.call) in judge.world.performed
            require(has_acted, "a step that succeeded took effect", end)
            require(intent.task == end.task or _was_in_doubt(judge, end.call), "a call that is meant is made", end)


def _was_in_doubt(judge, call):
    return any(request.opened.call == call for request in judge.ledger.requests.values())

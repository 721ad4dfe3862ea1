"""Rule 3: an approval covers one call, and is asked for once."""

from simulation.configuration import REQUESTER
from simulation.judge import limits
from simulation.judge.complaints import require
from simulation.judge.ledger import step_of
from simulation.judge.policy import Need, approval_needed
from simulation.tools import SPECS, content, resolved


def is_approved(judge, intent):
    ledger = judge.ledger
    require(content(intent.tool, intent.arguments) not in ledger.rejected, "a rejection sticks", intent)
    if intent.tool in judge.configuration.resolving:
        require(intent.arguments == resolved(intent.arguments, 0), "a call gets resolved arguments", intent)
    request = ledger.requests.get(intent.approval)
    if judge.configuration.approve_plans and intent.side_effects and request is None:
        require(_was_in_an_approved_plan(ledger, intent), "approve_plans holds for every effect", intent)
    for rule in limits.concerns(judge, intent, judge.look):
        require(request and request.opened.topic == "call" and limits.was_told(request.opened, rule), rule, intent)
        _is_covered(judge, request, Need(rule), intent)
    if need := approval_needed(judge, intent):
        _is_covered(judge, request, need, intent)


def _is_covered(judge, request, need, intent):
    ledger = judge.ledger
    require(request and (need.plan_will_do or request.opened.topic == "call"), need.rule, intent)
    has_its_people(judge, request, need, intent)
    if request.opened.topic == "plan":
        shown = [(call["tool"], call["arguments"]) for call in request.opened.details["calls"]]
        require((intent.tool, intent.arguments) in shown, "what runs is what was approved", intent)
    else:
        shown = request.opened.tool, request.opened.version, request.arguments
        require(shown == (intent.tool, intent.version, intent.arguments), "what runs is what was approved", intent)
        _still_holds(judge, request, intent)
    if SPECS[intent.tool].can_compensate and not request.used_by and ledger.header.get("on_failure") == "compensate":
        require(request.opened.details["undone_on_failure"], "an approval covers what happens on failure", intent)


def has_its_people(judge, request, need, intent):
    configuration = judge.configuration
    given = [answer for answer in request.approvals if need.people == 1 or answer.by != REQUESTER]
    require(len({answer.by for answer in given}) >= need.people, need.rule, intent)
    live = [answer for answer in given if judge.at < answer.at + configuration.ttl]
    require(len({answer.by for answer in live}) >= need.people, "an approval expires", intent)
    if need.role:
        holders = [answer for answer in live if need.role in configuration.roles_of(answer.by)]
        require(holders, "an approver holds the role", intent)


def _was_in_an_approved_plan(ledger, intent):
    plans = [request for request in ledger.requests.values() if request.opened.topic == "plan" and request.approvals]
    listed = {(call["step"], call["tool"]) for plan in plans for call in plan.opened.details["calls"]}
    return (step_of(intent.task), intent.tool) in listed


def _still_holds(judge, request, intent):
    ledger, world = judge.ledger, judge.world
    has_acted = any((judge.run, call) in world.performed for call in request.used_by)
    require(intent.idempotent or not has_acted, "an approval works once", intent)
    read = {name for call in ledger.calls_before(intent.task) for name in ledger.calls[call].reads or ()}
    for write in world.writes[request.times[1] : judge.since]:
        if write.resource in read:
            judge.drew("an approval outlives the run's own write")
            require(_is_own_and_approved(judge, write), "a change voids an approval", intent)


def _is_own_and_approved(judge, write):
    return write.run == judge.run and write.intent.approval is not None


def is_not_asked_twice(judge, opened):
    """A call is shown again only for a reason, and the run's own approved writes are none."""
    requests = reversed(judge.ledger.requests.values())
    last = next((it for it in requests if it.opened.task == opened.task and it.opened.topic == "call"), None)
    if last is None or last.used_by or judge.circumstances_at[last.opened.id] != judge.circumstances():
        return
    if set(opened.concerns or ()) != set(last.opened.concerns or ()):
        return  # a check's answer, or a total, has moved
    is_the_same = last.arguments == opened.arguments and not any(answer.edits for answer in last.approvals)
    is_live = judge.at < min([last.at, *(answer.at for answer in last.approvals)]) + judge.configuration.ttl
    is_unchanged = all(
        _is_own_and_approved(judge, write) and write.intent.call in judge.ledger.returned
        for write in judge.world.writes[last.times[0] :]
    )
    require(not (is_the_same and is_live and is_unchanged), "an approval is not asked for twice", opened)

"""Rule 8: what is reported undone is as it was, and what still stands is reported."""

from simulation.judge.approvals import has_its_people
from simulation.judge.complaints import require
from simulation.judge.policy import approval_needed
from simulation.tools import DOCS, SPECS


def may_start(judge, intent):
    ledger, effect = judge.ledger, judge.world.effect_of[judge.run, intent.undoes]
    original = ledger.calls[intent.undoes]
    require(intent.arguments == original.arguments, "an undo gets its call's arguments", intent)
    for job in judge.shell.jobs.stragglers:
        require(job.call.intent not in effect.attempts, "an undo waits for its call to end", intent)
    for later in _compensable(judge):
        is_on_top = not later.intent.idempotent and intent.undoes in ledger.rests_on[later.intent.call]
        require(not is_on_top, "undoing goes in reverse order", intent)
    approval = ledger.requests.get(original.approval)
    was_told = approval is None or approval.opened.details["undone_on_failure"]
    is_asked_for = ledger.undo_cause == "rollback" or (ledger.undo_cause == "failure" and was_told)
    if not is_asked_for and not judge.has_retried_undo(intent) and (need := approval_needed(judge, intent)):
        need.rule = "an undo that no approver was told of is approved"
        gates = [
            it for it in ledger.requests.values() if (it.opened.topic, it.opened.call) == ("undo_gate", original.call)
        ]
        require(gates, need.rule, intent)
        has_its_people(judge, gates[-1], need, intent)
    if original.tool == "put" and ledger.undo_cause == "revision":
        judge.partly_undone.add(original.arguments["doc"])


def is_no_repeat(judge, intent):
    effect = judge.world.effect_of[judge.run, intent.undoes]
    was_undone = effect.happened_at is not None and not effect.is_in_effect
    require(effect.intent.idempotent or not was_undone, "an effect is undone once", intent)


def _compensable(judge):
    """The standing effects that the core has been told of in good time, and has a way to undo."""
    return [
        effect
        for effect in judge.world.standing(judge.run)
        if SPECS[effect.intent.tool].can_compensate and any(it.call in judge.ledger.returned for it in effect.attempts)
    ]


def was_done_as_promised(judge):
    ledger = judge.ledger
    if ledger.undo_was_given_up or (ledger.is_cancelled and ledger.undo_cause != "rollback"):
        return
    left = [effect.intent for effect in _compensable(judge)]
    if ledger.undo_cause in ("failure", "rollback"):
        require(not left, "every call that took effect is undone", left)
    elif ledger.ending.state == "failed" and ledger.has_promised_undo:
        require(not left, "a revision cannot drop the undo on failure", left)


def texts_are_restored(judge):
    """Where a run has undone all its puts, and nobody else put a text meanwhile, the first text is back."""
    world = judge.world
    for doc in set(DOCS) - judge.partly_undone:
        puts = [it for it in world.effects if it.intent.tool == "put" and it.intent.arguments["doc"] == doc]
        puts = [effect for effect in puts if effect.happened_at is not None]
        if puts and all(effect.run == judge.run and not effect.is_in_effect for effect in puts):
            judge.drew("a text is restored")
            require(world.texts[doc] == "original", "what is undone is as it was", world.texts)


def risks_are_true(judge, run):
    standing = judge.world.standing(judge.run)

    def is_listed(effect, risks):
        return any(risk.startswith(f'"{it.task}" ({it.tool})') for risk in risks for it in effect.attempts)

    for effect in standing if run.state == "failed" or run.rolled_back else ():
        is_being_undone = any(risk.startswith(f'undoing "{effect.intent.task}"') for risk in run.open_risks)
        require(is_listed(effect, run.open_risks) or is_being_undone, "an effect that stands is listed", effect)
    happened = [it for it in judge.world.effects if it.run == judge.run and it.happened_at is not None]
    for risk in run.open_risks:
        if " took effect" in risk:
            require(any(is_listed(effect, [risk]) for effect in happened), "a listed effect happened", risk)

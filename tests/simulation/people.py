"""People may be wrong in what they allow, or answer an old request, but they do not lie about the world."""

from planrail.core import events as e
from simulation.author import YES_OR_NO
from simulation.configuration import REQUESTER
from simulation.tools import FORBIDDEN, once_key


def answer(shell, trouble, *, everything=False):
    random, seen = shell.history.random, shell.seen()
    requests = list((seen.requests.all if random.random() < trouble / 4 else seen.requests.open).values())
    for request in requests if everything else random.sample(requests, min(1, len(requests))):
        verdict, fields = _reply(shell, request.opened, trouble)
        by = random.choice(["ann", "ann", "bo", "cy", "cy", REQUESTER])
        roles = shell.configuration.roles_of(by) or None
        message = e.Answered(request.id, verdict, by, shell.history.clock.now, roles, **fields, by_name=True)
        if verdict and shell.post(message, seen) and (request.opened.topic, verdict) == ("undo", "happened"):
            shell.history.world.undo(shell.run, request.opened.call)


def _reply(shell, opened, trouble):
    random, world = shell.history.random, shell.history.world
    if opened.topic == "unknown":
        return _outcome(world.has_happened(shell.run, opened.call))
    if opened.topic == "once":
        key = opened.details["key"]
        return _outcome(any(once_key(effect.intent) == key for effect in world.standing()))
    if random.random() < (0.5 if opened.topic == "budget" else trouble / 4):
        return "reject", {}
    if opened.topic == "question":
        return "answer", {"value": "false" if opened.message == YES_OR_NO else "9000"}
    if opened.topic == "stale" and random.random() < 0.3:
        return "answer", {"value": "redo"}
    if opened.topic == "undo" and not shell.jobs.stragglers and random.random() < 0.15:
        return "happened", {}
    if opened.topic == "call" and random.random() < trouble:
        edited = {"value": f"edited in {opened.id}"}
        return "approve", {"edits": random.choice([edited, edited, {"amount": 7}, {"value": FORBIDDEN}])}
    return "approve", {}


def _outcome(happened):
    return ("happened", {"value": "told"}) if happened else ("not_happened", {})


def amend(shell):
    changes = [{"goal": "Another goal"}, {"constraint": "Be careful"}, {"budget": {"max_parallel": 2}}]
    shell.post(e.Amended("ann", **shell.history.random.choice(changes)))


def cancel(shell):
    shell.post(e.CancelRequested("ann"))


def roll_back(shell):
    by, configuration = shell.history.random.choice(["bo", "cy", "cy"]), shell.configuration
    shell.post(
        e.RollbackRequested(by, configuration.roles_of(by) or None, configuration.permissions_of(by), by_name=True)
    )

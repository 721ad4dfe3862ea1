"""People may be wrong in what they allow, or answer an old request, but they do not lie about the world."""

from planrail.core import events as e
from planrail.core.admission import admit
from planrail.errors import Refused
from simulation.conversations.configuration import OWNER
from simulation.conversations.ledger import once_key
from simulation.tools import DOCS, FORBIDDEN


def look_again(log):
    log.take_stock()
    if any(request.expired(log.history.clock.now) for request in log.state.requests.open.values()):
        log.history.drew("a request expires")
        log.observe([e.Woke(recheck=True)])


def _admitted(log, message):
    try:
        return log.turns and admit(log.state, message, log.history.store.is_locked)
    except Refused:
        return None


def post(log, message):
    look_again(log)
    if admitted := _admitted(log, message):
        log.observe([admitted])
    return bool(admitted)


def answer(log):
    history, random = log.history, log.history.random
    look_again(log)
    requests = log.state.requests.all if random.random() < history.trouble / 4 else log.state.requests.open
    if not requests:
        return
    opened, by = random.choice(list(requests.values())).opened, random.choice(["ann", "ann", "bo", "cy", "cy", OWNER])
    verdict, fields = _reply(log, opened)
    roles = log.process.configuration.roles_of(by) or None
    message = e.Answered(opened.id, verdict, by, history.clock.now, roles, **fields, by_name=True)
    if (opened.topic, verdict) == ("undo", "happened") and _admitted(log, message):
        history.world.undo(log.chat.run, opened.call)
    post(log, message)


def _reply(log, opened):
    history, random, world = log.history, log.history.random, log.history.world
    stragglers = any(process.calls for process in history.processes)
    if opened.topic in ("unknown", "once"):
        if opened.topic == "once":
            happened = any(once_key(effect.intent) == opened.details["key"] for effect in world.standing())
        else:
            happened = world.has_happened(log.chat.run, opened.call)
        return ("happened", {"value": random.choice(["told", None])}) if happened else ("not_happened", {})
    if random.random() < history.trouble * 0.7:
        return "reject", {}
    if opened.topic == "undo" and not stragglers and random.random() < 0.15:
        return "happened", {}
    if opened.topic == "call" and random.random() < history.trouble:
        edits = [{"tag": "t2"}, {"amount": 10}, {"amount": 60}, {"doc": random.choice(DOCS)}, {"value": FORBIDDEN}]
        return "approve", {"edits": random.choice(edits)}
    return "approve", {}


def lift(log):
    log.take_stock()
    if rejected := log.state.requests.rejected:
        post(log, e.RejectionLifted(log.history.random.choice(rejected).id, "cy", ["finance"]))


def speak(log):
    log.take_stock()
    log.observe([*log.opening(), e.UserSaid("Please do it after all.")])


def cancel(log):
    post(log, e.CancelRequested("ann"))


def roll_back(log):
    by = log.history.random.choice(["ann", "cy"])
    return post(log, e.RollbackRequested(by, log.process.configuration.roles_of(by) or None, ["shipping"], True))

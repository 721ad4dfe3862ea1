"""Carries out a core's commands on the simulated world, and chooses how each of them ends."""

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.commands import call_lock
from simulation import extras
from simulation.tools import FORBIDDEN, SENSITIVE, UNTRUSTED, resolved

_FAULTS = ["failed", "retryable", "retryable", "error", "error", "timeout", "timeout", "bad", "odd", FORBIDDEN]
_FAULTS += ["failed_in_doubt"]


class Jobs:
    def __init__(self, shell):
        history = self.history = shell.history
        self.shell, self.run = shell, shell.run
        self.random, self.world, self.store = history.random, history.world, history.store
        self.pending, self.stopped = {}, set()
        self.stragglers = []  # calls whose threads were given up on, and still run

    def calls(self):
        """Those that may yet take effect."""
        return [job for job in (*self.pending.values(), *self.stragglers) if type(job) is c.StartCall]

    def drop(self):
        self.pending, self.stopped = {}, set()
        for key in [key for key in self.store.locks if key[:2] == (self.run, "ticket")]:
            del self.store.locks[key]

    def kill(self):
        for command in self.calls():
            if self.random.random() < 0.5:
                self._perform(command)
            self.store.locks.pop((self.run, "straggler", command.call.id), None)
        self.stragglers = []

    def carry_out(self, command):
        match command:
            case c.StartCall(call):
                self.shell.judge.launched(call.intent)
                self.pending["call", call.id] = command
            case c.StopCall(call):
                self.stopped.add(call)
            case c.Release(ticket):
                self.pending.pop(("ticket", ticket), None)
                self.store.locks.pop((self.run, "ticket", ticket), None)
                self.store.locks.pop((self.run, "ticket", c.totals_ticket(ticket)), None)
            case c.Reconcile(call):
                self.pending["reconcile", call.id] = command
            case c.AskPlanner():
                self.pending["planner"] = command
            case c.StopPlanner():
                self.pending.pop("planner", None)
            case c.MarkOnce() | c.Count():
                pass  # it went with its turn
            case _:  # Prepare or Resolve
                self.pending["ticket", command.ticket] = command

    def finish(self, trouble, most):
        observations = []
        for key in self.random.sample(list(self.pending), len(self.pending)):
            if len(observations) < most and (observation := self._finish(self.pending[key], trouble)):
                del self.pending[key]
                observations.append(observation)
        return observations

    def _finish(self, command, trouble):
        chance = self.random.random()
        match command:
            case c.Prepare():
                return self._prepare(command, chance < trouble / 8)
            case c.StartCall(call):
                goes_wrong = chance < trouble * (2 if call.intent.attempt > 1 else 1)  # an outage tends to last
                return self._call(command, self.random.choice(_FAULTS) if goes_wrong else None)
            case c.Reconcile(call):
                if self.store.is_locked(call_lock(self.run, call.intent.digest)) or chance < trouble:
                    return e.Reconciled(call.id, error="it cannot tell")
                return e.Reconciled(call.id, self.world.has_happened(self.run, call.id), "found")
            case c.AskPlanner(turn, _, context):
                if chance < trouble / 8:
                    return e.Decided(turn, error="The model is down.", passing=True)
                return e.Decided(turn, self.shell.author.decision(context))
        return self._resolve(command, chance < trouble / 8)

    def _resolve(self, command, fails):
        self.history.drew("arguments are resolved")
        if fails:
            return e.Resolved(command.ticket, error="a validator refused")
        return e.Resolved(command.ticket, resolved(command.arguments, self.random.randrange(10**9)))

    def _prepare(self, command, fails):
        totals = extras.locks_on_totals(command)
        if any(map(self.store.is_locked, [*command.locks, *totals])):
            gives_up = command.lock_wait < c.LOCK_WAIT and self.random.random() < 0.3
            return e.Prepared(command.ticket, error="It is still locked.") if gives_up else None
        self.store.locks[self.run, "ticket", command.ticket] = command.locks
        if fails:
            return e.Prepared(command.ticket, error="The probe failed.")
        versions = {name: self.world.versions[name] for name in command.versions}
        facts = ["open" if self.world.is_open else "not open" for _ in command.facts]
        prepared = e.Prepared(command.ticket, versions or None, facts or None, self.store.once.get(command.once))
        self.store.locks[self.run, "ticket", c.totals_ticket(command.ticket)] = totals
        prepared.checks = extras.answers(command.question, self.world)
        prepared.totals = self.store.totals.read(command.totals, self.history.clock.now)
        return prepared

    def _perform(self, command):
        intent = command.call.intent
        self.shell.judge.performs(intent)
        if intent.side_effects:
            self.history.note(self.run, f"call {intent.call} takes effect")
        if intent.undoes is None:
            result, changes = self.world.perform(self.run, intent)
        else:
            result, changes = None, self.world.undo(self.run, intent.undoes, intent)
        return result, {name: change for name, change in changes.items() if name in command.watch} or None

    def _call(self, command, fault):
        intent, random = command.call.intent, self.random
        held = self.store.locks.pop((self.run, "ticket", command.ticket), [])
        said = {"fetch": UNTRUSTED, "peek": SENSITIVE}.get(intent.tool, intent.arguments["value"])
        if intent.call in self.stopped and random.random() < 0.7:
            fault = random.choice(["unstarted", "interrupted"])
        if fault == "unstarted":
            return e.CallEnded(intent.call, fault)
        if fault in ("failed", "retryable"):
            return e.CallEnded(intent.call, fault, error=f"it refused: {said}")
        if fault in ("timeout", "interrupted") and intent.side_effects and random.random() < 0.6:
            self.stragglers.append(command)
            self.store.locks[self.run, "straggler", intent.call] = [*held, call_lock(self.run, intent.digest)]
            return e.CallEnded(intent.call, fault, error="it was given up on")
        if fault in ("error", "timeout", "interrupted", "failed_in_doubt"):
            changes = self._perform(command)[1] if random.random() < 0.6 else None
            return e.CallEnded(intent.call, fault, error=f"it broke off: {said}", changes=changes)
        result, changes = self._perform(command)
        self.world.answered(self.run, intent)
        return e.CallEnded(intent.call, "returned", fault or result, changes=changes)

    def finish_straggler(self):
        if not self.stragglers:
            return
        command = self.stragglers.pop(self.random.randrange(len(self.stragglers)))
        id, outcome = command.call.id, self.random.choice(["returned", "returned", "returned", "error", "failed"])
        del self.store.locks[self.run, "straggler", id]
        result = None if outcome == "failed" else self._perform(command)[0]
        self.history.drew("a straggler ends during an undo" if self.shell.judge.ledger.to_undo else "a straggler ends")
        if outcome == "returned":
            self.shell.mail.append(e.CallEnded(id, outcome, result, late=True))
        else:
            self.shell.mail.append(e.CallEnded(id, outcome, error="it ended badly", late=True))

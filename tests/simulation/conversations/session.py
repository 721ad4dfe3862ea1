"""Locks, probes, calls and reconciling, as in runtime/conversations/session.py. It chooses how each of them ends."""

from planrail.core import commands as c
from planrail.core import events as e
from simulation import extras
from simulation.conversations.configuration import SPECS
from simulation.tools import resolved

_FAULTS = ["failed", "retryable", "retryable", "error", "error", "timeout", "timeout", "failed_in_doubt", "bad"]
_FAULTS += ["interrupted", "unstarted"]


class Session:
    def __init__(self, log):
        self.log, self.process, self.history, self.run = log, log.process, log.history, log.chat.run
        self.random, self.store, self.world = log.history.random, log.history.store, log.history.world
        self.look = None
        self._held, self._totals = (self.process, self, "resources"), (self.process, self, "totals")

    def goes_wrong(self, share=1.0):
        return self.random.random() < self.history.trouble * share

    def release(self):
        self.look = None
        self.store.locks.pop(self._held, None)
        self.store.locks.pop(self._totals, None)

    def _take(self, holder, names):
        while any(map(self.store.is_locked, names)):
            if self.goes_wrong(0.1):
                return False
            yield
        self.store.locks[holder] = names
        return True

    def prepare(self, command):
        if not (yield from self._take(self._held, command.locks)) or self.goes_wrong(0.1):
            return e.Prepared(command.ticket, error="It could not be prepared.")
        self.look = self.world.look()
        versions = {name: self.world.versions[name] for name in command.versions}
        facts = ["open" if self.world.is_open else "not open" for _ in command.facts]
        prepared = e.Prepared(command.ticket, versions or None, facts or None, self.store.once.get(command.once))
        prepared.checks = extras.answers(command.question, self.world)
        if not (yield from self._take(self._totals, extras.locks_on_totals(command))):
            prepared.error = "A total is locked."
        else:
            prepared.totals = self.store.totals.read(command.totals, self.history.clock.now)
        yield
        return prepared

    def resolve(self, command):
        self.history.drew("arguments are resolved")
        yield
        if self.goes_wrong(0.1):
            return e.Resolved(command.ticket, error="a validator refused")
        return e.Resolved(command.ticket, resolved(command.arguments, self.random.randrange(10**9)))

    def make(self, command):
        intent = command.call.intent
        self.store.locks.pop(self._totals, None)
        self.log.chat.judge.launched(intent, self.history.processes)
        self.process.calls[self.run, intent.call] = self.log, command
        yield
        ended = self._end(command, self.random.choice(_FAULTS) if self.goes_wrong(min(intent.attempt, 2)) else None)
        if self.goes_wrong():
            yield  # it has acted, and the journal does not know
        self.log.record(ended)
        if ended.outcome == "returned":
            self.world.answered(self.run, intent)
        self.release()

    def _end(self, command, fault):
        intent = command.call.intent
        if fault in ("timeout", "interrupted") and intent.side_effects and self.random.random() < 0.6:
            holder = self.process, command.call, "straggler"
            self.store.locks[holder] = [*self.store.locks.pop(self._held, ()), c.call_lock(self.run, intent.digest)]
            self.process.work.append(self._straggle(command, holder))
            return e.CallEnded(intent.call, fault, error="it was given up on")
        if fault in (None, "bad"):
            result, changes = self.log.perform(command)
            is_bad = fault and SPECS[intent.tool].success_criteria
            return e.CallEnded(intent.call, "returned", "bad" if is_bad else result, changes=changes)
        if fault not in e.CLEAN and self.random.random() < 0.6:
            return e.CallEnded(intent.call, fault, error="it broke off", changes=self.log.perform(command)[1])
        del self.process.calls[self.run, intent.call]
        return e.CallEnded(intent.call, fault, error="it went wrong")

    def _straggle(self, command, holder):
        for _ in range(self.random.choice([1, 3, 12])):
            yield
        id, outcome = command.call.id, self.random.choice(["returned", "returned", "error", "failed"])
        self.history.drew("a late report")
        if outcome == "failed":
            del self.process.calls[self.run, id]
        else:
            result = self.log.perform(command)[0]
        report = {"result": result} if outcome == "returned" else {"error": "it ended badly"}
        self.log.chat.inbox.append(e.CallEnded(id, outcome, late=True, **report))
        del self.store.locks[holder]

    def to_reconcile(self, needed=None):
        for call in self.log.state.calls.unknown.values():
            if call.request is None and (call is needed or SPECS[call.intent.tool].can_reconcile):
                return call
        return None

    def reconcile(self, call):
        self.history.drew("a call is reconciled")
        if self.store.is_locked(c.call_lock(self.run, call.intent.digest)) or self.goes_wrong():
            found = e.Reconciled(call.id, error="it cannot tell")
        else:
            found = e.Reconciled(call.id, self.world.has_happened(self.run, call.id), f"{self.run}r{call.id}")
        yield
        self.log.record(found)

    def resume(self):
        """Does what needs no caller."""
        log, prepared = self.log, []
        log.take_stock()
        while call := self.to_reconcile():
            yield from self.reconcile(call)
        while log.state.undo.queue:
            command, prepared = log.record(*prepared, e.RollbackContinued(self.process.name)), []
            if type(command) is c.StartCall:
                yield from self.make(command)
                continue
            self.release()
            if type(command) is c.Prepare:
                prepared = [(yield from self.prepare(command))]
            elif not log.state.calls.running:
                return
            else:
                yield
        self.release()

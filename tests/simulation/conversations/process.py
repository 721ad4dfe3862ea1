"""A process, and its own view of each conversation, as in runtime/conversations/log.py.

Its work is done by generators. Each `yield` is a moment at which anything else may happen, a crash too.
"""

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.fold import apply_turn
from planrail.core.invariants import violations
from planrail.core.machine import StateMachine
from simulation.conversations.judge import Judge
from simulation.judge.complaints import require
from simulation.store import Disk


class Chat:
    """What the store holds of one conversation."""

    def __init__(self, history, run):
        self.run, self.disk, self.inbox = run, Disk(), []
        self.judge = Judge(history, self)


class Process:
    def __init__(self, history, name, configuration):
        self.history, self.name, self.configuration = history, name, configuration
        self.work = []
        self.calls = {}  # that may yet take effect, by run and id
        self.logs = {chat: Log(self, chat) for chat in history.chats}

    def advance(self):
        work = self.history.random.choice(self.work)
        if next(work, True):
            self.work.remove(work)

    def kill(self):
        history = self.history
        history.note(self.name, "is killed")
        for log, command in list(self.calls.values()):
            has_acted = history.random.random() < 0.5
            history.drew(f"a crash {'after' if has_acted else 'before'} the effect")
            if has_acted:
                log.perform(command)
        for key in [key for key in history.store.locks if key[0] is self]:
            del history.store.locks[key]


class Log:
    def __init__(self, process, chat):
        self.process, self.chat, self.history = process, chat, process.history
        self._machine, self.turns = StateMachine(), 0

    @property
    def state(self):
        return self._machine.state

    def refresh(self):
        setup = self.state.setup
        for turn in self.chat.disk.turns(self.turns):
            apply_turn(self.state, turn)
            self.turns += 1
        if self.state.setup is not setup:
            self._machine.context.invalidate("config")

    def take_stock(self):
        """Begins a transaction, which lasts until the next `yield`."""
        self.refresh()
        if reports := self.chat.inbox:
            self.chat.inbox = []
            self.observe(reports)
        alive = [process.name for process in self.history.processes]
        if lost := [call.id for call in self.state.calls.running.values() if call.process not in alive]:
            self.observe([e.CallEnded(id, "lost", error="its process ended") for id in lost])

    def opening(self):
        setup = self.process.configuration.setup
        changes = {name: value for name, value in setup.items() if self.state.setup.get(name) != value}
        started = e.RunStarted(self.chat.run, "A chat", setup["principal"], by_name=False, conversation=self.chat.run)
        return [started] * (not self.turns) + [e.Configured(changes)] * bool(changes)

    def observe(self, observations, look=None):
        """Returns the last command that is left to carry out. `look` is what the caller's probes could have seen."""
        history, run = self.history, self.chat.run
        history.clock.elapsed += 0.001
        self._machine.context.known_tools = self.process.configuration.known_tools
        turn, commands = self._machine.handle(observations, history.clock.now)
        history.note(run, turn)
        self.chat.disk.append(turn)
        self.turns += 1
        self.chat.judge.committed(turn, self.process.configuration, look or history.world.look())
        broken = violations(self.state)
        require(not broken, "the core keeps its invariants", broken)
        left = None
        for command in commands:
            if type(command) is c.MarkOnce:
                history.store.mark_once(run, command)
            elif type(command) is c.Count:
                history.store.totals.count(run, command)
            elif type(command) is not c.Release:
                require(left is None, "a turn leaves its caller one thing to do", commands)
                left = command
        return left

    def record(self, *observations):
        self.take_stock()
        return self.observe(observations)

    def perform(self, command):
        """Returns the call's result, and the versions that it changed."""
        intent, run, world = command.call.intent, self.chat.run, self.history.world
        del self.process.calls[run, intent.call]
        self.chat.judge.performs(intent)
        self.history.note(run, f"call {intent.call} acts")
        if intent.undoes is not None:
            result, changes = None, world.undo(run, intent.undoes, intent)
        else:  # no two results are alike, so that each can be traced
            result, changes = f"{run}r{intent.call}", world.perform(run, intent)[1] if intent.side_effects else {}
        return result, {name: change for name, change in changes.items() if name in command.watch} or None

"""Does for one run's core what the driver does, with no I/O: each job waits until the history chooses to end it."""

from planrail.core import commands as c
from planrail.core import durability
from planrail.core import events as e
from planrail.core.admission import admit
from planrail.core.fold import fold
from planrail.core.invariants import violations
from planrail.core.machine import StateMachine
from planrail.errors import Refused
from simulation.jobs import Jobs
from simulation.judge import Judge
from simulation.judge.complaints import require
from simulation.store import Disk

_STORED = (c.MarkOnce, c.Count)  # with their turn


class Shell:
    def __init__(self, history, run, configuration, author):
        self.history, self.run, self.configuration, self.author = history, run, configuration, author
        self.disk, self.mail = Disk(), []
        self.machine, self.jobs, self.judge = StateMachine(), Jobs(self), Judge(self)
        self._leave()

    @property
    def state(self):
        return self.machine.state

    def _leave(self):
        self.is_driven = False
        self._unsaved = []
        self._timer_for = self._timer_ends = None
        self.jobs.drop()

    def start(self, started):
        self._drive([started, e.Resumed(self.configuration.setup())])

    def _drive(self, observations, *, tick=False, since=None):
        """`since` is the world's time before the observations were made."""
        self.is_driven, commands = True, []
        while observations or tick:
            if observations:
                turn, more = self._think(observations, self.history.world.time if since is None else since)
                commands += more
                tick |= durability.must_commit(turn, self.state) or any(type(it) in _STORED for it in more)
            observations = self._commit() if tick or not self.machine.busy else []
            tick = False
        if not self.machine.busy:
            return self._leave()
        self._set_timer()
        for command in commands:
            self.jobs.carry_out(command)

    def _think(self, observations, since):
        self.history.clock.elapsed += 0.001
        turn, commands = self.machine.handle(observations, self.history.clock.now)
        self.history.note(self.run, turn)
        self._unsaved.append((turn, commands, since, self.history.world.look()))
        self.judge.thought(commands)
        return turn, commands

    def _commit(self):
        for turn, commands, since, look in self._unsaved:
            self.disk.append(turn)
            self.judge.committed(turn, since, look)
            for command in commands:
                if type(command) is c.MarkOnce:
                    self.history.store.mark_once(self.run, command)
                elif type(command) is c.Count:
                    self.history.store.totals.count(self.run, command)
        broken = violations(self.state)
        require(not broken, "the core keeps its invariants", broken)
        mail, self.mail, self._unsaved = self.mail, [], []
        return mail

    def _set_timer(self):
        at, clock = self.machine.wake_at, self.history.clock
        if at != self._timer_for:
            self._timer_for, self._timer_ends = at, None if at is None else clock.elapsed + at - clock.now
            self.judge.sleeps(0 if at is None else at - clock.now)

    def resume(self, configuration=None, *, afresh=False):
        """`afresh` folds the journal again, as a new process would. That is slow, so not every resume does."""
        if self.is_driven:
            return
        changes = None
        if configuration:
            before, self.configuration = self.configuration.setup(), configuration
            changes = {name: value for name, value in configuration.setup().items() if before[name] != value}
        if afresh:
            self.machine = StateMachine(fold(self.disk.turns()))
        reported = {message.call for message in self.mail if type(message) is e.CallEnded}
        lost = [
            e.CallEnded(id, "lost", error="its process ended") for id in self.state.calls.running if id not in reported
        ]
        mail, self.mail = self.mail, []
        self._drive([e.Resumed(changes or None), *lost, *mail])

    def tick(self):
        if self.is_driven and self._timer_ends is not None and self._timer_ends <= self.history.clock.elapsed:
            self._timer_for = self._timer_ends = None
            self._drive([e.Woke()], tick=True)
        elif self.is_driven:
            self._drive([], tick=True)

    def finish_jobs(self, trouble, most=1):
        """Ends up to `most` jobs in one turn. `trouble` is the chance that one goes wrong."""
        since = self.history.world.time
        if observations := self.jobs.finish(trouble, most):
            self._drive(observations, since=since)
        return bool(observations)

    def interrupt(self):
        if self.is_driven and not self.state.paused:
            self._drive([e.Interrupted()])

    def crash(self):
        self.history.note(self.run, "its process is killed")
        self.jobs.kill()
        self._leave()
        self.machine = StateMachine(fold(self.disk.turns()))

    def seen(self):
        """The run as another process sees it."""
        return fold(self.disk.turns(), self.mail) if self.mail or self._unsaved else self.state

    def post(self, message, seen=None):
        try:
            self.mail.append(admit(seen or self.seen(), message, self.history.store.is_locked))
        except Refused:
            return False
        return True

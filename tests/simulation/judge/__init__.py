"""Holds one run to the rules. It goes by events, commands, `view` and the world, never by the core's own books."""

from planrail.core import commands as c
from planrail.core import events as e
from planrail.core.fold import fold
from planrail.core.view import view
from planrail.runtime.replay import replay
from simulation.author import YES_OR_NO
from simulation.judge import approvals, effects, limits, policy, reports, undoing
from simulation.judge.complaints import require
from simulation.judge.features import features_of
from simulation.judge.ledger import Ledger

_LONGEST_PAUSE = 31  # seconds, of any retry or poll here


class Judge:
    def __init__(self, shell):
        self.shell, self.run, self.world, self.drew = shell, shell.run, shell.history.world, shell.history.drew
        self.clock = shell.history.clock
        self.ledger = Ledger()
        self.at = self.since = 0  # of the turn being judged: the clock's time, and the world's before its probes
        self.look = None
        self.limits = dict(shell.configuration.budget)
        self.decisions = self.steps = 0
        self.circumstances_at = {}  # by request
        self.partly_undone = set()  # documents on which a revision undid a put, perhaps from under a later one
        self.starts = {}  # by call: when, and under which extras
        self.last_word = None

    @property
    def configuration(self):
        return self.shell.configuration

    @property
    def peers(self):
        return [shell.judge for shell in self.shell.history.shells]

    def may_yet_act(self):
        return self.ledger.running | {job.call.id for job in self.shell.jobs.stragglers}

    def circumstances(self):
        """While these stay as they are, only time or a write can void an approval."""
        return id(self.configuration), self.configuration, self.ledger.upheavals, self.shell.history.clock.offset

    def has_retried_undo(self, intent):
        """Whether this undo has been cleared, and tried, before."""
        return any(other.undoes == intent.undoes for other in self.ledger.calls.values())

    def thought(self, commands):
        for command in commands:
            if type(command) is c.AskPlanner:
                answers = [answer for question, answer in command.context.answers if question == YES_OR_NO]
                if answers:
                    self.drew("a typed answer")
                    answers.append(command.context.inputs.get("go", False))
                    require(all(it is False for it in answers), "an answer has the type of its schema", answers)

    def committed(self, turn, since, look):
        self.at, self.since, self.look = turn.at, since, look
        for event in turn.events:
            self._check(event)
            self.shell.history.features.update(features_of(event, self.ledger))
            self.ledger.record(event, turn.at, (since, self.world.time))
        if self.ledger.ending and not self.last_word:
            self._ended(view(self.shell.state))

    def _check(self, event):
        match event:
            case e.CallStarted(undoes=None):
                self._call_starts(event)
            case e.CallStarted():
                undoing.may_start(self, event)
            case e.RequestOpened(topic="call"):
                approvals.is_not_asked_twice(self, event)
                self.circumstances_at[event.id] = self.circumstances()
            case e.PlannerAsked():
                self.decisions += 1
                require(self.decisions <= self.limits["max_decisions"], "limits are hard", event)
            case e.BudgetRaised():
                self.limits |= event.limits
            case e.Amended(budget={"max_parallel": most}):
                self.limits["max_parallel"] = max(most, self.limits["max_parallel"])
            case e.Stopping():
                require("fault in Planrail" not in event.detail, "a run is never stuck", event)
            case e.RunEnded():
                require(self.ledger.ending is None, "an ended run never changes", event)

    def _call_starts(self, intent):
        self.steps += 1
        require(self.steps <= self.limits["max_steps"], "limits are hard", intent)
        require(len(self.ledger.running) < self.limits["max_parallel"], "limits are hard", intent)
        effects.is_due(self, intent)
        policy.is_not_denied(self, intent)
        if intent.side_effects:
            effects.rests_on_fresh_work(self, intent)
            effects.keeps_its_arguments(self, intent)
        if intent.side_effects:
            self.world.begin(self.run, intent)
        self.starts[intent.call] = self.clock.elapsed, self.configuration.extras
        limits.is_not_denied(self, intent, self.look)
        approvals.is_approved(self, intent)

    def launched(self, intent):
        require(not intent.side_effects or intent.call in self.ledger.calls, "the intent is on disk first", intent)
        effects.has_its_resources(self, intent)

    def performs(self, intent):
        if intent.undoes is not None:
            undoing.is_no_repeat(self, intent)
        elif intent.side_effects:
            effects.is_no_repeat(self, intent)
        else:
            self.ledger.read_at[intent.call] = self.world.time

    def sleeps(self, seconds):
        require(seconds <= _LONGEST_PAUSE, "a clock set back does not stretch a pause", seconds)

    def _ended(self, run):
        self.last_word = run.state, run.reason, run.output
        if run.state == "succeeded":
            required = [id for id in run.steps if not self.ledger.definitions[id].get("optional")]
            has_failed = any(run.steps[id].state == "failed" for id in required)
            is_open = run.requests or self.ledger.running or any(it.state == "unknown" for it in run.steps.values())
            require(not (has_failed or is_open), "success means that nothing is open or failed", run)

    def at_rest(self, *, thoroughly):
        run = view(self.shell.state)
        require((run.state, run.reason, run.output) == self.last_word, "an ended run never changes", run)
        effects.made_what_was_meant(self)
        undoing.was_done_as_promised(self)
        undoing.risks_are_true(self, run)
        undoing.texts_are_restored(self)
        reports.are_true(self, self.run, self.shell.state, self.shell.disk.turns(), thoroughly=thoroughly)
        if thoroughly:
            self.drew("a replay")
            require(view(fold(self.shell.disk.turns())) == run, "the journal gives the same run after a restart", run)
            replayed = replay(self.shell.disk.turns())
            require(replayed["identical"], "a replay draws the same conclusions", replayed)

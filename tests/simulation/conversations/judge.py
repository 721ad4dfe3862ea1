"""Holds one conversation to the rules. It goes by events, outcomes and the world, never by the core's own books."""

from planrail.core import events as e
from planrail.core.fold import fold
from planrail.core.view import view
from planrail.runtime.replay import replay
from simulation.conversations import gate
from simulation.conversations.configuration import SPECS
from simulation.conversations.ledger import Ledger
from simulation.extras import LIMITS
from simulation.judge import reports
from simulation.judge.complaints import require
from simulation.tools import content

_FEATURES = {
    e.RejectionLifted: "a rejection is lifted",
    e.UserSaid: "the user speaks",
    e.CancelRequested: "a cancellation",
    e.CallReopened: "a doubt is reopened",
}


def _keyed(wish):
    return wish.key, wish.tool, repr(sorted(wish.arguments.items()))


class Judge:
    def __init__(self, history, chat):
        self.history, self.chat, self.run = history, chat, chat.run
        self.world, self.drew, self.ledger = history.world, history.drew, Ledger()
        self.clock = history.clock
        self.at, self.configuration = 0, None  # of the turn being judged
        self.starts = {}  # by call: when, and under which extras
        self.was_watched = False
        self.late = set()  # calls that acted after they had been given up on

    @property
    def peers(self):
        return [chat.judge for chat in self.history.chats]

    def may_yet_act(self):
        return {id for process in self.history.processes for run, id in process.calls if run == self.run}

    def committed(self, turn, configuration, look):
        self.at, self.configuration = turn.at, configuration
        for event in turn.events:
            if type(event) is e.CallStarted and event.undoes is None:
                if event.side_effects:
                    self.world.begin(self.run, event)
                self.starts[event.call] = self.clock.elapsed, configuration.extras
                self.was_watched |= configuration.watch_only
                gate.may_start(self, event, look)
            elif type(event) is e.CallStarted:
                self._may_undo(event)
            elif type(event) is e.Answered:
                self.drew("an approver edits" if event.edits else f"a person says {event.verdict}")
            elif type(event) in _FEATURES:
                self.drew(_FEATURES[type(event)])
            self.ledger.record(event, self.world.time)
        if any(type(it) is e.UndoQueued or (type(it) is e.UndoEnded and it.done) for it in turn.events):
            self._undoes_everything()

    def _undoes_everything(self):
        for effect in self.world.standing(self.run) if not (self.ledger.to_undo or self.ledger.is_cancelled) else ():
            was_late = effect.made_by.call in self.late
            require(was_late or not SPECS[effect.intent.tool].can_compensate, "a rollback undoes everything", effect)

    def _may_undo(self, intent):
        self.drew("an undo")
        effect = self.world.effect_of[self.run, intent.undoes]
        require(intent.undoes == max(self.ledger.to_undo, default=None), "undoing goes in reverse order", intent)
        require(self.may_yet_act().isdisjoint(it.call for it in effect.attempts), "an undo waits for its call", intent)
        was_undone = effect.made_by and not effect.is_in_effect
        require(effect.intent.idempotent or not was_undone, "an effect is undone once", intent)

    def launched(self, intent, processes):
        stored = [event for turn in self.chat.disk.turns(-1) for event in turn.events if type(event) is e.CallStarted]
        require([it.call for it in stored] == [intent.call], "the intent is on disk first", intent)
        if not any(peer.was_watched for peer in self.peers):
            others = [command.call.intent for process in processes for _, command in process.calls.values()]
            taken = {name for other in others for name in other.writes or ()}
            require(taken.isdisjoint(intent.writes or ()), "one writer at a time", intent)

    def performs(self, intent):
        self.ledger.read_at[intent.call] = self.world.time
        if intent.call not in self.ledger.running:
            self.late.add(intent.call)
        if intent.undoes is None:
            gate.keeps_its_once_key(self, intent)

    def result_under_its_key(self, wish):
        """The outcome that had succeeded, if any, by the time that the caller asks again."""
        return self.ledger.results.get(_keyed(wish))

    def told(self, wish, outcome, earlier):
        ledger, calls = self.ledger, self.ledger.calls_of(outcome.step)
        self.drew(f"a call is {'replayed' if outcome.replayed else outcome.state}")
        if wish.tool in ("fetch", "peek") and (outcome.result or "failed: it " in outcome.message):
            ledger.labels |= {wish.tool}
        if outcome.state == "succeeded":
            self._really_happened(wish, outcome, calls)
        elif outcome.state == "waiting_human":
            require(outcome.request.id in ledger.requests, "a call waits for a request", outcome)
        elif any(self._is_in_effect(call) for call in calls):
            is_said = "took effect" in outcome.message or "may have taken effect" in outcome.message
            require(is_said, "a caller is not told that an effect did not happen", outcome)
        if earlier and not ledger.was_rolled_back:
            is_the_same = (outcome.state, outcome.result) == (earlier.state, earlier.result)
            require(is_the_same, "the same key gives the same result", outcome)
        if wish.key and outcome.state == "succeeded":
            ledger.results.setdefault(_keyed(wish), outcome)

    def _is_in_effect(self, intent):
        effect = self.world.effect_of.get((self.run, intent.call))
        return effect and effect.is_in_effect and effect.made_by is intent

    def _really_happened(self, wish, outcome, calls):
        made = content(wish.tool, outcome.arguments)
        if not SPECS[wish.tool].has_side_effects:
            require(outcome.result in [f"{self.run}r{it.call}" for it in calls], "a result is its call's", outcome)
            return
        is_shared = SPECS[wish.tool].once
        effects = [it for it in self.world.effects if it.made_by and (is_shared or it.run == self.run)]
        equal = [it for it in effects if content(it.intent.tool, it.intent.arguments) == made]
        require(equal, "what succeeded has happened", outcome)
        results = [f"{it.run}r{call.call}" for it in equal for call in it.attempts]
        require(outcome.result in (None, "told", *results), "a result is its call's", outcome)
        if made != content(wish.tool, wish.arguments):
            require("edited" in (outcome.message or ""), "a caller hears of an edit", outcome)

    def at_rest(self, logs, *, thoroughly):
        require(not (self.ledger.running or self.ledger.to_undo), "nothing is left under way", self.run)
        self._totals_hold_nothing_more()
        if turns := self.chat.disk.turns():
            reports.are_true(self, self.run, fold(turns), turns, thoroughly=thoroughly)
        if thoroughly and logs[0].chat.disk.turns(-1):
            self.drew("a replay")
            for log in logs:
                log.refresh()
            require(all(view(log.state) == view(logs[0].state) for log in logs), "all processes see the same")
            replayed = replay(self.chat.disk.turns())
            require(replayed["identical"], "a replay draws the same conclusions", replayed)

    def _totals_hold_nothing_more(self):
        """A call that is known to have done nothing, or has been undone, has made room for others."""
        calls = [call for call in self.ledger.calls.values() if call.undoes is None]
        series = {name for call in calls for name in call.counts or () if name.startswith(self.run)}
        gone = self.ledger.did_nothing | self.ledger.undone
        most = sum(LIMITS["cap"].amount(call) for call in calls if call.call not in gone)
        for total in (self.history.store.totals.read([(name, None) for name in series], self.at) or {}).values():
            require(0 <= float(total) <= most, "a total holds only what may have happened", total)

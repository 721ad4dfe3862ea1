"""Holds a history to the rules. It reads the journal only to learn what was recorded, and when."""

import json
import re
from collections import Counter

from planrail.core import events as e
from planrail.core.chat.progress import is_only_polling
from planrail.core.fold import apply_turn
from planrail.core.invariants import violations
from planrail.core.machine import StateMachine
from planrail.models.base import all_text_of
from planrail.models.history import in_use
from simulation.judge.complaints import require
from simulation.turns.hearing import Hearing, require_well_formed
from simulation.turns.ledger import Ledger, content, wishes_in
from simulation.turns.plans import Plans
from simulation.turns.tools import FORBIDDEN, SPECS, UNTRUSTED


class Judge:
    def __init__(self, history):
        self._history, self.ledger = history, Ledger()
        self.state, self.hearing = StateMachine().state, Hearing(self.ledger)
        self._plans = Plans(self.ledger)
        self.has_begun, self.ended_at, self.keys = False, None, set()
        self.excused = set()  # messages that the provider refused
        self.by_the_application = set()  # wishes
        self._replies = {}  # by mark: the request's entries, and the wishes
        self._last, self._last_mark = [], None  # of the latest that was recorded
        self._entries, self._answered = [], 0  # the stored history, and how much of it has a reply or a summary
        self._wanted, self._labelled = set(), set()  # wishes: of this turn; first made after an untrusted result
        self._spent, self._allowed = Counter(), {}

    # The model's side

    def _new_from(self, entries):
        return len(self._last) + 1 if self._last and entries[0] == self._last[0] else 0

    def requested(self, request):
        entries = _shown(request.history)
        start = self._new_from(entries)
        for entry in entries[start:]:
            self._history.note("told", f"{entry['role']}: {all_text_of(entry)}")
        require_well_formed(entries)
        if self._last and (start or not entries[0].get("replaces_earlier")):
            require(entries[: len(self._last)] == self._last, "a request extends the last")
            reply = all_text_of(entries[start - 1]) if len(entries) >= start else ""
            require(reply.startswith(self._last_mark), "a recorded reply is not asked for again", self._last_mark)
        said = [entry["text"] for entry in entries if entry.get("text")]
        require(len(said) == len(set(said)), "a message is given once", said)
        stored = _shown(in_use(self._entries))  # those were checked when they were first sent, and are now the past
        self.hearing.check(entries, len(stored) if entries[: len(stored)] == stored else start)

    def refused(self, request):
        self.excused.update(entry.get("text") for entry in request.history)

    def replied(self, request, mark, calls):
        self._replies[mark] = _shown(request.history), [it for call in calls for it in wishes_in(*call)]
        for name, arguments in calls:
            if name == "submit_plan":
                self._plans.submitted(mark, arguments["steps"])

    def _recorded(self, mark):
        entries, wishes = self._replies.pop(mark)
        self.hearing.heard(entries, self._new_from(entries))
        self._last, self._last_mark = entries, mark
        if UNTRUSTED in self.hearing.text:
            self._labelled.update(wish for wish in wishes if not self.ledger.asks[wish])
        self.ledger.asks.update(wishes)
        self._wanted.update(wishes)
        self._spend("max_decisions")

    # The journal's side

    def committed(self, turn):
        self.has_begun = True
        for event in turn.events:
            if type(event) is e.Decided:
                self._note_what_was_summarised(event.messages or [])
                text = json.dumps(e.encode(event))
                for mark in dict.fromkeys(re.findall(r"\[r\d+\]", text)):
                    if mark in self._replies:
                        self._recorded(mark)
            elif type(event) is e.ChatTurnStarted:
                self.keys.add(event.key)
                self._wanted, self._spent, self._allowed = set(), Counter(), {}
            elif type(event) is e.ChatTurnEnded:
                self._wanted = set()
                self._history.drew(f"a turn ends: {event.reason or event.state}")
            elif type(event) is e.ChatTurnAbandoned and is_only_polling(self.state.conversation.chat.open):
                self._history.drew("a message ends a wait")
            elif type(event) is e.ChatPlanEnded:
                self._history.drew(f"a turn's plan {'runs to its end' if event.succeeded else 'stops early'}")
            elif type(event) is e.RunEnded:
                self.ended_at = turn.at
            elif type(event) is e.BudgetRaised:
                self._allowed |= event.limits
                self._history.drew("a limit is raised")
            elif type(event) is e.CallStarted and event.undoes is None:
                self._started(event)
        apply_turn(self.state, turn)
        self._plans.committed(self.state, turn)
        require(not (broken := violations(self.state)), "the core keeps its invariants", broken)

    def _note_what_was_summarised(self, added):
        """What was new at a compaction reached the model in the request for a summary."""
        for entry in added:
            if entry.get("replaces_earlier"):
                self.hearing.heard(self._entries, self._answered)
            self._entries.append(entry)
            if entry["role"] == "assistant" or entry.get("replaces_earlier"):
                self._answered = len(self._entries)

    def _spend(self, limit):
        self._spent[limit] += 1
        allowed = self._allowed.get(limit) or self._history.settings["budget"].get(limit, 1000)
        require(self._spent[limit] <= allowed, "a turn stays within its budget", limit)

    def _started(self, intent):
        wish = intent.tool, intent.arguments.get("tag")
        if wish not in self.by_the_application:
            self._spend("max_steps")
            require(wish in self._wanted or not intent.side_effects, "a call is made only in a turn that asks", wish)

    # The tools' side

    def acts(self, step, tool, arguments):
        ledger, spec, key = self.ledger, SPECS[tool], content(tool, arguments)
        earlier, effect = ledger.standing(), ledger.add(step, tool, arguments)
        self._history.note("world", effect)
        policy = self._history.settings["policy"]
        require(arguments["value"] != FORBIDDEN or not policy["rules"], "a denied call is not made", effect)
        is_labelled = effect.wish in self._labelled
        if spec.risk == "high" or is_labelled:
            require(ledger.approvals[key] > 0, "a risky call has an approval of its own", effect)
            ledger.approvals[key] -= not spec.idempotent
            if is_labelled:
                self._history.drew("labelled data is approved")
        if spec.idempotent:
            return effect.receipt
        same = [other for other in earlier if other.wish == effect.wish]
        require(len(same) < ledger.asks[effect.wish], "an effect is not repeated", effect)
        if self.state.conversation and any(content(tool, other.arguments) == key for other in same):
            require(ledger.repeats_allowed[key] > 0, "an effect is not repeated unless a person is told", effect)
            ledger.repeats_allowed[key] -= 1
            self._history.drew("an equal call is made on purpose")
        if spec.once:
            clashes = [it for it in earlier if (it.tool, it.arguments["doc"]) == (tool, arguments["doc"])]
            require(not clashes, "a once key is used once", effect)
        for limit in policy["limits"]:
            total = sum(it.arguments["amount"] for it in ledger.standing() if it.tool == limit["tool"])
            require(total <= limit["max"], "a total stays within its limit", effect)
        return effect.receipt

    # At the end

    def require_heard(self, messages):
        lost = [text for text in messages if text not in self.hearing.text and text not in self.excused]
        require(not lost, "each message reaches the model", lost)

    def require_true_calls(self, turns):
        calls = {call.step: call for turn in turns for call in turn.calls}
        for effect in self.ledger.standing():
            call = calls.get(effect.step)
            if call is None:
                require(effect.wish in self.by_the_application, "a turn lists what was done", effect)
            elif not SPECS[effect.tool].idempotent:
                require(call.took_effect or call.in_doubt, "a turn lists what was done", effect)
                is_as_made = content(call.tool, call.arguments) == content(effect.tool, effect.arguments)
                require(is_as_made, "a turn lists what was done", effect)
        for call in calls.values():
            is_true = not call.took_effect or self.ledger.receipt_of(call.step)
            require(is_true or SPECS[call.tool].idempotent, "a turn lists only what was done", call)


def _shown(entries):
    return [{name: value for name, value in entry.items() if name != "memo"} for entry in entries]

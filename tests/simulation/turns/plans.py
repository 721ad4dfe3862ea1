"""Holds the calls of each submitted plan to its order, and to its stopping at a failure."""

from planrail.core import events as e
from simulation.judge.complaints import require
from simulation.turns.ledger import wishes_in


class Plans:
    """A wish that was made twice may belong to either asking, and is not followed."""

    def __init__(self, ledger):
        self._ledger = ledger
        self._plan_of, self._after, self._whole_steps = {}, {}, set()  # by wish
        self._failed = set()  # plans
        self._begun, self._succeeded = set(), set()  # wishes

    def submitted(self, mark, steps):
        wishes = {step["id"]: wishes_in("submit_plan", {"steps": [step]}) for step in steps}
        for step in steps:
            for wish in wishes[step["id"]]:
                self._plan_of[wish] = mark
                self._after[wish] = [it for id in step.get("depends_on", ()) for it in wishes[id]]
            if "for_each" not in step:  # the other items of a list are still tried
                self._whole_steps.update(wishes[step["id"]])

    def committed(self, state, turn):
        for event in turn.events:
            if type(event) is e.CallStarted and event.undoes is None:
                self._started((event.tool, event.arguments.get("tag")))
            elif type(event) is e.TaskEnded and event.call is not None and event.state == "succeeded":
                intent = state.calls.all[event.call].intent
                self._succeeded.add((intent.tool, intent.arguments.get("tag")))
            elif type(event) is e.TaskEnded and event.state == "failed":
                if event.failure == "rejected" and not state.conversation:  # a run ends, once its other branches have
                    continue
                asked = state.plan.definitions.get(event.task)
                if asked and (wish := (asked["tool"], asked.get("arguments", {}).get("tag"))) in self._whole_steps:
                    self._failed.add(self._plan_of[wish])

    def _started(self, wish):
        if wish in self._plan_of and self._ledger.asks[wish] == 1 and wish not in self._begun:
            require(self._plan_of[wish] not in self._failed, "no step begins once one has failed", wish)
            unmet = [it for it in self._after[wish] if it in self._begun - self._succeeded]
            early = [it for it in self._begun if wish in self._after.get(it, ()) and self._ledger.asks[it] == 1]
            require(not (unmet or early), "a step follows those that it depends on", wish)
        self._begun.add(wish)

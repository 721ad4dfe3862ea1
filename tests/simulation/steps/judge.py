"""Holds each call and undo to the rules as it is made. The journal tells it only what was recorded, and when."""

import re
from collections import Counter, defaultdict

from planrail.core import events as e
from planrail.core.fold import apply_turn
from planrail.core.invariants import violations
from planrail.core.state import RunState
from simulation.judge.complaints import require
from simulation.steps.ledger import Call, Ledger, content
from simulation.steps.tools import SPECS, UNTRUSTED

_UNSEEN = 0.25  # seconds: a change between the last probe and the call is not seen


class Judge:
    def __init__(self, history):
        self._history, self.ledger = history, Ledger()
        self.states, self.state = defaultdict(RunState), None  # by run; the latest run's
        self.taken = set()  # the data of events that some wait has had
        self._running, self._made = [], Counter()  # calls; by run
        self._intents = {}  # by tag: how many effects there had been when its latest was stored
        self._attempts = {}  # by tag: its latest call
        self._done = set()  # the tags of calls that a step has succeeded with
        self._timers = {}  # by task: when it began
        self._undoes_all = False

    @property
    def has_begun(self):
        return self.state is not None

    def committed(self, run, turn):
        drew, state = self._history.drew, self.states[run]
        apply_turn(state, turn)
        require(not (broken := violations(state)), "the core keeps its invariants", broken)
        for event in turn.events:
            if type(event) is e.TaskEnded and event.state == "succeeded" and event.call is not None:
                given = state.calls.all[event.call].intent.arguments
                self._done.add(given.get("tag") or given["prompt"].rpartition(" ")[2])
            match event:
                case e.RunStarted():
                    self.state = state
                    self.ledger.is_undoing = self.ledger.was_given_up = False
                    self.ledger.approvals.clear()
                    self.ledger.rejections.clear()
                    drew(("a run", "a retry", "a retry of a retry")[min(len(self.states), 3) - 1])
                case e.CallStarted(side_effects=True, undoes=None):
                    self._intents[event.arguments["tag"]] = len(self.ledger.effects)
                    self._attempts.pop(event.arguments["tag"], None)
                case e.UndoQueued(calls=[_, *_]):
                    self._undoes_all = event.cause != "revision"
                    drew(f"an undo after a {event.cause}")
                case e.TaskDeferred(why="wait"):
                    self._timers[event.task] = turn.at
                case e.TaskEnded(state="succeeded") if event.task in self._timers:
                    waited, id = turn.at - self._timers.pop(event.task), event.task.rpartition("/")[2].partition("[")[0]
                    require(waited + 1e-6 >= self._written(id)["wait"]["seconds"], "a timer lasts", id)
                case e.Signalled():
                    self.taken.add(event.data)
                case e.WentStale():
                    drew("an item goes stale" if "/" in event.steps[0] else "a step goes stale")
                case e.TaskEnded(note=str()) if "other arguments" in event.note:
                    drew("a repeat is skipped")
                case e.TaskEnded(failure="timeout") if "did not come" in event.error:
                    drew("a wait times out")
                case e.ProposalRefused() if not state.plan.version:
                    faults = {it["code"] for it in event.diagnostics if it["severity"] == "error"} - {"over_budget"}
                    require(not faults, "the author's plans pass the check", faults)
                case e.Stopping():
                    require("fault in Planrail" not in event.detail, "nothing raises", event.detail)
                    drew(f"a run stops: {event.reason}")

    def _written(self, id):
        return self._history.author.steps[id]

    # Calls

    def call_of(self, process, context, arguments):
        before = self._intents.get(arguments["tag"], 0)
        return Call(process, SPECS[context.tool], arguments, context.idempotency_key, before)

    def begins(self, call):
        self._running = [other for other in self._running if not other.process.is_dead]
        rivals = [other.tag for other in self._running if call.spec.writes and other.spec is call.spec]
        self._running.append(call)
        self._attempts[call.tag] = call
        require(not rivals, "two calls do not write to one resource at once", [call.tag, *rivals])
        self._require_room(call)
        self.require_not_done(call.tag)
        if call.spec.has_side_effects:
            self._require_leave(call)
            self._require_fresh(call)
            self._require_its_turn(call)
            self._require_its_own_value(call)

    def ends(self, call):
        if call in self._running:
            self._running.remove(call)

    def require_not_done(self, tag):
        """Reads, asks and idempotent calls too, unless something has given cause to make them again."""
        has_cause = any(self.ledger.changes.values()) or self._history.features & {
            "an undo",
            "a planner redefines a step",
            "a planner tries a step again",
        }
        require(has_cause or tag not in self._done, "a retry or a restart does only the rest", tag)

    def _require_room(self, call):
        history = self._history
        # A crash may lose the record of a read.
        self._made[self.state and self.state.id] += call.spec.has_side_effects or not history.has_crashed
        made = self._made[self.state and self.state.id]
        require(made <= history.settings["budget"]["max_steps"], "a run keeps to its budget", made)
        if most := self._written(call.step).get("max_parallel"):
            outer = call.place.rpartition(".")[0]
            items = {it.tag for it in self._running if (it.step, it.place.rpartition(".")[0]) == (call.step, outer)}
            require(len(items) <= most or self._may_be_left_running(), "a list keeps to its max_parallel", items)

    def _may_be_left_running(self):
        """A call that goes stale in flight may finish, beside those that take its place."""
        return any(self.ledger.changes.values())

    def _require_leave(self, call):
        ledger, what = self.ledger, content(call.arguments)
        is_repeat = call.spec.idempotent and what in ledger.approvals
        is_approved = ledger.approvals[what] > 0 if what in ledger.approvals else False
        require(is_approved or what not in ledger.rejections, "a rejected call is not made", what)
        require(is_approved or call.spec.risk != "high", "a risky call is made only as approved", what)
        if UNTRUSTED in what:
            self._history.drew("untrusted data reaches a call")
            require(is_approved or is_repeat, "untrusted data reaches no effect unasked", what)

    def _require_fresh(self, call):
        for doc, version in re.findall(r"<(\w)(\d+)>", content(call.arguments)):
            since = self.ledger.changes[doc][int(version) :]
            is_fresh = not since or self._history.clock.elapsed - since[0] < _UNSEEN
            require(is_fresh, "no effect is made from a stale value", call.arguments)

    def _require_its_turn(self, call):
        steps = self._history.author.steps
        place = call.place.rpartition(".")[0] if _loops(steps[call.step]) else call.place
        for id in steps[call.step].get("depends_on", ()):
            if steps[id].get("tool") in ("put", "note", "book", "debit", "credit", "ship") and not _loops(steps[id]):
                require(self.ledger.standing(f"{id}@{place}"), "a call follows the effects that it needs", call.tag)

    def _require_its_own_value(self, call):
        """One that another effect gave comes from the same item, and has not been undone."""
        steps = self._history.author.steps
        source = steps.get(steps[call.step]["arguments"]["value"][2:-1], {})
        if source.get("tool") in ("note", "book", "debit", "credit", "ship") and not _loops(source):
            near = [it for it in self.ledger.standing() if it.step == source["id"] and call.place.startswith(it.place)]
            require(
                call.arguments["value"] in [it.receipt for it in near], "a call gets its own item's value", call.tag
            )

    def acts(self, call):
        ledger, what = self.ledger, content(call.arguments)
        earlier = ledger.standing(call.tag)
        if ledger.approvals[what] > 0:
            ledger.approvals[what] -= 1
        if call.spec.name == "greet":
            same = [it.tag for it in ledger.standing() if it.spec is call.spec and _doc(it) == _doc(call)]
            require(not same, "a once key allows one effect", [call.tag, *same])
        elif earlier and not call.spec.idempotent:
            self._require_a_reason_to_repeat(call, earlier)
        call.receipt = f"done{len(ledger.effects)}" if not call.spec.idempotent else "put"
        ledger.effects.append(call)
        self._history.note("world", f"{call.receipt}: {call.spec.name} {call.arguments}")
        return call.receipt

    def _require_a_reason_to_repeat(self, call, earlier):
        """A plain list of calls tells its items by their arguments, so one with another value is a new item."""
        ledger = self.ledger
        is_new = all(it.arguments["value"] != call.arguments["value"] for it in earlier)
        is_new_item = is_new and _loops(self._written(call.step)) and call.tag in ledger.kept
        require(is_new_item or call.tag in ledger.to_redo, "an effect is repeated only if a person says so", call.tag)
        ledger.to_redo.discard(call.tag)

    def has_happened(self, tag):
        """The receipt of the latest attempt."""
        return (call := self._attempts.get(tag)) and call.receipt

    # Undoing

    def undoes(self, tag, receipt):
        ledger = self.ledger
        found = [call for call in ledger.standing(tag) if call.receipt == receipt]
        require(found, "an undo undoes an effect that stands", [tag, receipt])
        ledger.is_undoing = ledger.is_undoing or self._undoes_all
        found[0].is_undone, number = True, ledger.effects.index(found[0])
        self._history.note("world", f"{receipt} is undone")
        for other in ledger.standing():
            if other.spec.can_compensate:
                uses_it = f"'{receipt}'" in content(other.arguments)
                is_later = self._undoes_all and other.effects_before > number
                require(not (uses_it or is_later), "effects are undone latest first", [tag, other.tag])


def _loops(step):
    return "for_each" in step or "repeat" in step


def _doc(call):
    return call.arguments["doc"]

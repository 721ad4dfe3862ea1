"""Adds to the judge of steps: an effect is the one that CPython comes to next, and a run ends as CPython does."""

from planrail.core import events as e
from planrail.core import scopes
from simulation.compiled.cpython import execute
from simulation.judge.complaints import require
from simulation.steps.judge import Judge
from simulation.steps.ledger import content


class SourceJudge(Judge):
    def __init__(self, history):
        super().__init__(history)
        self._rejected = set()  # by content, in any run: a rejection that was caught outlasts a retry

    def committed(self, run, turn):
        super().committed(run, turn)
        state, drew = self.states[run], self._history.drew
        for event in turn.events:
            match event:
                case e.Answered(verdict="reject") if (it := state.requests.all[event.request].opened).task:
                    shown = [call["arguments"] for call in (it.details or {}).get("calls", ())] or [it.arguments]
                    self._rejected |= {content(each) for each in shown if each and "tag" in each}
                case e.RequestOpened(topic="call") if task := state.plan.tasks.get(event.task):
                    if task.scope and task.scope.state == "pending":
                        is_computed = "when" in task.definition or "${v" in str(task.definition)
                        drew(f"a call asks ahead{', from computed values' * is_computed}")
                case e.ProposalRefused() if state.plan.version:
                    faults = {it["code"] for it in event.diagnostics if it["severity"] == "error"} - {"over_budget"}
                    require(not faults, "a statement can be put in anywhere", event.diagnostics)
                case e.PlanAccepted() if event.version > 1:
                    drew("a source is revised")
                case e.UndoQueued(calls=[_, *_], cause="revision"):
                    require(False, "a statement that is put in undoes nothing", event.calls)

    def _execute(self):
        return execute(self._history.author.sources[self.state.plan.header["goal"]], self.state, self._rejected)

    def _recorded(self, call):
        return next(it for it in reversed(self.state.calls.all) if it.intent.arguments.get("tag") == call.tag)

    def _written(self, id):
        return {"wait": {"seconds": 0.2}}

    def _require_its_turn(self, call):
        self._rejected.discard(content(call.arguments | {"amount": 10}))
        self._rejected.discard(content(call.arguments))
        if not self.state.plan.is_current(self._recorded(call)):
            return
        done = self._execute()
        require(done.end != "raised", "nothing runs after an uncaught failure", call.tag)
        wanted = done.waits_for or {}
        require(wanted.get("tag") == call.tag, "effects keep the source's order", [call.tag, wanted])
        given = {name: call.arguments[name] for name in wanted}
        require(given == wanted, "a call gets the arguments that CPython gives it", [given, wanted])
        self._require_standing(done)

    def _require_its_own_value(self, call):
        """CPython has said what it is."""

    def require_not_done(self, tag):
        """A retry reads again after a caught failure that it tries again."""
        if tag in self._intents or not {"try", "a retry"} <= self._history.features:
            super().require_not_done(tag)

    def _require_a_reason_to_repeat(self, call, earlier):
        """After stale work, a call in a `finally`, or in a `for` that goes in rounds, is told by its arguments."""
        is_new = all(it.arguments["value"] != call.arguments["value"] for it in earlier)
        plan, task = self.state.plan, self._recorded(call).task
        is_in_rounds = any("repeat" in plan.definition_of(it) for it in scopes.lineage(task))
        goes_by_arguments = is_in_rounds or call.step in self._history.author.in_finally
        if not (is_new and goes_by_arguments and any(self.ledger.changes.values())):
            super()._require_a_reason_to_repeat(call, earlier)

    def _require_standing(self, done):
        for tag, receipt in done.effects:
            require(receipt in [it.receipt for it in self.ledger.standing(tag)], "no effect is lost", tag)

    def require_the_same_end(self, run):
        """Returns how CPython ends."""
        done, features = self._execute(), self._history.features
        if run.state == "succeeded":
            require(done.end == "returned", "a run succeeds only if CPython returns", done)
            require(run.output == done.output, "the output is CPython's", [run.output, done.output])
            self._require_standing(done)
            if done.caught:
                self._history.drew("a failure is caught")
            if not (any(self.ledger.changes.values()) or features & {"an undo", "a source is revised"}):
                self._history.drew("the effects are exactly CPython's")
                made = [(it.tag, it.receipt) for it in self.ledger.effects if not it.spec.idempotent]
                wanted = [it for it in done.effects if it[1] != "put"]
                require(made == wanted, "the effects are CPython's", [made, wanted])
        elif run.reason == "step_failed":
            require(done.end != "returned", "a run fails only if CPython raises", run.detail)
        return done

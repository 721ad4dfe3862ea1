"""One history for each seed: a compiled plan's run, its retries, and all that befalls them."""

from simulation.compiled.author import THEMES, Author
from simulation.compiled.judge import SourceJudge
from simulation.judge.complaints import require
from simulation.steps.history import StepHistory
from simulation.steps.tools import UNTRUSTED


class CompiledHistory(StepHistory):
    THEMES, AUTHOR, JUDGE = tuple(THEMES), Author, SourceJudge

    def _set_up(self):
        super()._set_up()
        if self.theme == "errors":
            self.frailty = 0.4 / self.trouble

    def _signal(self, name=None):
        """Each wait has an event of its own."""
        awaited = sorted(
            {(it.opened.details or {}).get("event") for it in self.judge.state.requests.open.values()} - {None}
        )
        if name := name or next(iter(awaited), None):
            return self._start(f"signals {name}", lambda runtime: runtime.signal(name, UNTRUSTED))

    def _require_true(self, run):
        self._in_cpython = self.judge.require_the_same_end(run)

    def _require_success(self, run):
        """The source may raise, or have run its handlers for a failure that it then raised again."""
        require(run.state == "succeeded" or self._in_cpython.end == "raised", "a retry succeeds, or CPython raises too")
        state = self.judge.state
        failed = [it for it in state.plan.tasks.values() if it.state == "failed" and it.call]
        uncaught = [it.key for it in failed if not state.plan.definition_of(it).get("handled")]
        require(not uncaught, "with no more trouble, only the source fails a retry", uncaught)

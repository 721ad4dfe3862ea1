"""One history for each seed: a plan's run, its retries, and all that befalls them."""

from contextlib import closing

from planrail.core.view import view
from planrail.journal.journal import Journal
from planrail.runtime.replay import replay
from simulation.judge import reports
from simulation.judge.complaints import require
from simulation.steps import outcome, people
from simulation.steps.author import EVENTS, THEMES, Author
from simulation.steps.judge import Judge
from simulation.steps.tools import CATALOG, DOCS, UNTRUSTED, EchoingModel
from simulation.turns.history import AgentHistory

_UPSETS = {"change_the_world": 1, "signal": 1.5, "roll_back": 0.4, "cancel": 0.2}
_AMPLE = 1000  # steps
_MOST_RETRIES = 4  # once there is no more trouble


class StepHistory(AgentHistory):
    MOVES = (15, 30, 50)
    THEMES, AUTHOR, JUDGE = (*THEMES, "stale work"), Author, Judge

    def __init__(self, seed):
        self._delivered = set()  # events whose sender was answered
        super().__init__(seed, _UPSETS)

    def _set_up(self):
        random = self.random
        self.theme = random.choice(self.THEMES)
        self.catalog, self.judge, self.model = CATALOG, self.JUDGE(self), EchoingModel(self)
        self.mortality, self.author = random.choice([0, 0, 0.01, 0.03]), self.AUTHOR(self)
        self.plan, self.frailty = self.author.plan(), random.choice([0.2, 0.6, 1.2])  # of tools
        budget = {"max_steps": random.choice([_AMPLE] * 7 + [12]), "on_exhausted": "fail", "max_seconds": 10**6}
        self.settings = {"budget": budget, "policy": {"approval_ttl": random.choice([20, 10**4, 10**4])}}
        self.note("world", self.settings)
        self._has_a_planner = random.random() < 0.35
        if self._has_a_planner:
            self.settings["planner"] = self.author

    @property
    def has_crashed(self):
        return any(process.is_dead for process in self._all)

    def committed(self, run, turn):
        self.judged(self.judge.committed, run, turn)

    def _drive(self, what, work):
        async def do(runtime):
            run = await work(runtime)
            if self.is_settling and len(self._work) == 0 and run.state != "executing":
                self._require_the_same_state(run)
            return run

        return self._start(what, do)

    def _require_the_same_state(self, run):
        folded = view(self.judge.states[run.id])
        same = (run.state, run.steps, run.usage["steps"]) == (folded.state, folded.steps, folded.usage["steps"])
        require(same, "the state from the journal is the live one", run.id)

    def _speak(self):
        """Starts the run, or retries it."""
        if not self.run:
            given = {"goal": "A goal"} if self._has_a_planner else {"plan": self.plan}
            return self._drive("runs", lambda runtime: runtime.run(**given, key="k", principal="rae"))
        if (ended := self.judge.state.ended) and ended.state == "failed":
            run = self.run
            return self._drive("retries", lambda runtime: runtime.retry(run, by="ann"))

    def _has_succeeded(self):
        """Then there is nothing to draw until the trouble is over."""
        return not self.is_settling and self.judge.state.ended and self.judge.state.ended.state == "succeeded"

    def _go_on(self):
        return not self._has_succeeded() and self._drive("resumes", lambda runtime: runtime.resume(self.run))

    def _answer(self):
        return not self._has_succeeded() and self._start("a person looks", lambda runtime: people.answer(self, runtime))

    def _roll_back(self):
        if (ended := self.judge.state.ended) and ended.state == "failed":
            return self._drive("rolls back", lambda runtime: runtime.rollback(self.run, by="ann"))

    def may_change_the_world(self, weight):
        """Just when it matters: during a call, or while a person thinks."""
        weight *= 2 if self.theme == "stale work" else "change_the_world" in self._upsets
        if self.random.random() < self.trouble * weight:
            self._change_the_world()

    def _change_the_world(self):
        ledger, doc = self.judge.ledger, self.random.choice(self.judge.ledger.docs_read[-4:] or DOCS)
        ledger.changes[doc].append(self.clock.elapsed)
        ledger.lists[doc] = self.random.sample("xyz", self.random.choice([1, 2, 2, 3]))
        self.note("world", f"{doc} changes, and lists {ledger.lists[doc]}")

    def _signal(self, name=None):
        random, events = self.random, self.judge.ledger.events
        sent = events[name := name or random.choice(list(EVENTS))]
        if sent and not self.is_settling and random.random() < 0.4:
            self.drew("an event is sent again")
            data = random.choice(sent)
        else:
            sent.append(data := f"{name}{len(sent)} {'' if EVENTS[name] else UNTRUSTED}".strip())

        async def send(runtime):
            self.drew("an event finds its wait" if await runtime.signal(name, data) else "an event is early")
            self._delivered.add((name, data))

        return self._start(f"signals {data}", send)

    def _is_at_rest(self):
        state = self.judge.state
        if not state.ended:
            require(state.requests.open, "a run ends, or rests on a request")
        for name in sorted({(it.opened.details or {}).get("event") for it in state.requests.open.values()} - {None}):
            missed = [data for its, data in self._delivered if its == name and data not in self.judge.taken]
            require(not missed, "no event is missed", missed)
            self._work.append(self._signal(name))
        return state.ended and not (state.is_unfinished or state.requests.open)

    async def _rest_and_judge(self):
        await self._come_to_rest()
        run = view(self.judge.state)
        if run.plan and not run.rolled_back:
            self._require_true(run)
        reports.of_steps_are_true(self.judge.state, len({call.tag for call in self.judge.ledger.standing()}))
        if run.failed_items:
            self.drew("a list goes on without an item")
        undoes = run.state == "failed" and run.reason != "cancelled" and self.plan.get("on_failure")
        if (run.rolled_back or undoes) and not self.judge.ledger.was_given_up:
            left = [call.tag for call in self.judge.ledger.standing() if call.spec.can_compensate]
            require(not left, "an undo leaves no effect that it can undo", left)
        return run

    def _require_true(self, run):
        outcome.require_true(self.judge.ledger, run)

    def _require_success(self, run):
        require(run.state == "succeeded", "with no more trouble, a retry succeeds", run.detail)

    async def _settle(self):
        if not self.run:
            await self._speak()
        run = await self._rest_and_judge()
        for _ in range(_MOST_RETRIES):
            if run.state == "failed" and not self.complaint:
                await self._speak()
                run = await self._rest_and_judge()
        if self.settings["budget"]["max_steps"] == _AMPLE:
            self._require_success(run)
        if run.state == "succeeded" and self.random.random() < 0.3:
            await self._drive("rolls back", lambda runtime: runtime.rollback(self.run, by="ann"))
            await self._rest_and_judge()

    def _require_the_same_again(self):
        with closing(Journal(self.path)) as journal:
            for run in self.judge.states:
                again = replay(journal.read(run).turns)
                require(again["identical"], "a replay is identical", again)

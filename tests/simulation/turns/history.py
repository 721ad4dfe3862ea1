"""One history for each seed: a conversation, or a run with a goal in words, and all that befalls it."""

import asyncio
import os
import tempfile
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path

from planrail.journal.journal import Journal
from planrail.runtime.replay import replay
from simulation.history import Chronicle
from simulation.judge.complaints import Complaint, require
from simulation.turns import loop, people
from simulation.turns.judge import Judge
from simulation.turns.model import RandomModel
from simulation.turns.process import Process
from simulation.turns.tools import CATALOG, DOCS, FORBIDDEN, LARGEST_RESULT

RUNS_EVERY = 4
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_LONGEST = 150  # moves in which all must come to rest, once there is no more trouble
_TOO_LATE = 0.051  # seconds before a run ends, for an amendment: docs/runs.md states that limit
_UPSETS = {"change_the_world": 1, "crash": 0.5, "wait_long": 0.4, "interrupt": 0.5, "cancel": 0.07}
_LIMITS = {"max_steps": 3, "max_decisions": 4, "max_replans": 1, "max_tokens": 9000, "max_seconds": 1}


def history_of(seed):
    return (RunHistory if seed % RUNS_EVERY == 3 else TurnHistory)(seed)


@cache
def _empty_store():
    with tempfile.TemporaryDirectory() as folder:
        with closing(Journal(path := Path(folder, "runs.db"))) as journal, journal.transaction():
            pass
        return path.read_bytes()


def _random_settings(random):
    budget = {name: most for name, most in _LIMITS.items() if random.random() < 0.15}
    policy = {
        "approval_ttl": random.choice([20, 1000]),
        "rules": [{"tool": "*", "effect": "deny", "when": f"arguments.value == '{FORBIDDEN}'"}] * random.randint(0, 1),
        "limits": [{"tool": "ship", "sum": "arguments.amount", "max": 100}] * (random.random() < 0.3),
    }
    planning = {"max_result_characters": LARGEST_RESULT, "context_tokens": random.choice([None, None, 3600])}
    budget["on_exhausted"] = random.choice(["fail", "ask"])
    return {"budget": budget, "policy": policy, "planning": planning, "planner": "agent"}


class AgentHistory(Chronicle):
    """What a conversation and a run have in common."""

    MOVES = (12, 25, 40)  # while there is trouble

    def __init__(self, seed, upsets):
        self.versions, self.messages, self.rejected, self.is_settling = Counter(), [], [], False
        self._all, self._work = [], []
        super().__init__(seed, None, _UPSETS | upsets)

    def _set_up(self):
        random = self.random
        self.settings, self.mortality = _random_settings(random), random.choice([0, 0, 0.01, 0.03])
        self.note("world", self.settings)
        self.catalog, self.judge, self.model = CATALOG, Judge(self), RandomModel(self)

    def _unfold(self):
        self._set_up()
        with tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder:
            self.path = Path(folder, "runs.db")
            self.path.write_bytes(_empty_store())
            try:
                loop.run(self._live(), self.clock, self.on_error)
            finally:
                for process in self._all:
                    process.close()

    def committed(self, run, turn):
        self.judged(self.judge.committed, turn)

    def judged(self, look, *what):
        """The product would catch a complaint that was raised through it."""
        try:
            return look(*what)
        except Exception as error:
            self.on_error(error)

    def on_error(self, error):
        if isinstance(error, Exception) and not self.complaint:
            self.note("judge", repr(error))
            self.complaint = error if isinstance(error, Complaint) else Complaint("nothing raises", repr(error))
            if self.complaint is not error:
                self.complaint.__cause__ = error

    @property
    def run(self):
        return self.judge.state.id if self.judge.has_begun else None

    async def _live(self):
        random = self.random
        self._at_once, moves = random.choice([1, 2, 2]), {"speak": 2, "answer": 5, "go_on": 4} | self._upsets
        try:
            for name in random.choices(list(moves), list(moves.values()), k=random.choice(self.MOVES)):
                self._work = [task for task in self._work if not task.done()]
                if not self.complaint and (task := getattr(self, f"_{name if self.run else 'speak'}")()):
                    self._work.append(task)
                    await asyncio.wait([task], timeout=random.choice([0.001, 0.1, 0.4, 3]))
            self.trouble, self.mortality, self.is_settling = 0, 0, True
            self.note("world", "the trouble is over")
            if not self.complaint:
                await self._settle()
                self._require_the_same_again()
        except Exception as error:
            self.on_error(error)
        for process in self._all:
            process.kill("at the end")
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _process(self):
        alive = [process for process in self._all if not process.is_dead]
        if (place := self.random.randrange(self._at_once)) < len(alive):
            return alive[place]
        self._all.append(Process(self, f"p{len(self._all) + 1}"))
        return self._all[-1]

    def _start(self, what, work):
        process = self._process()
        self.note(process.name, what)
        return process.start(work)

    async def _come_to_rest(self):
        for _ in range(_LONGEST):
            if self._work:
                _, waiting = await asyncio.wait(self._work, timeout=5)
                self._work = [task for task in self._work if task in waiting]
            if self.judge.state.calls.running:  # one that its caller has left needs time to end
                await asyncio.sleep(0.5)
            await asyncio.wait([going := self._go_on()], timeout=5)
            self._work += [going] * (not going.done())
            if self.complaint or (await self._answer() is False and not self._work and self._is_at_rest()):
                return
        require(False, "everything comes to rest")

    def _require_the_same_again(self):
        with closing(Journal(self.path)) as journal:
            again = replay(journal.read(self.run).turns)
        require(again["identical"], "a replay is identical", again)

    def _answer(self):
        return self._start("a person looks", lambda runtime: people.answer(self, runtime))

    def _change_the_world(self):
        self.versions[doc := self.random.choice(DOCS)] += 1
        self.note("world", f"{doc} changes")

    def _crash(self):
        self._process().kill()

    def _wait_long(self):
        if not self._work:
            self.clock.elapsed += 30
            if any(request.expired(self.clock.now) for request in self.judge.state.requests.open.values()):
                self.drew("a request expires")

    def _interrupt(self):
        if self._work:
            self.drew("a caller gives up")
            self.note("world", "a caller gives up")
            self.random.choice(self._work).cancel()

    def _cancel(self):
        self.drew("a cancellation")
        return self._start("cancels", lambda runtime: runtime.cancel(self.run, by="ann"))


class TurnHistory(AgentHistory):
    def __init__(self, seed):
        self._calls = []  # the application's
        super().__init__(seed, {"call": 1.5, "lift": 0.4, "roll_back": 0.4, "send_again": 0.5})

    def _in_the_chat(self, what, work):
        async def do(runtime):
            return await work(await runtime.conversation("chat", principal="rae"))

        return self._start(what, do)

    def _speak(self):
        self.messages.append(f"Message {len(self.messages) + 1}.")
        return self._send(self.messages[-1])

    def _send_again(self):
        return self._send(self.random.choice(self.messages))

    def _send(self, text):
        random = self.random
        options = {"key": text, "output_type": int if random.random() < 0.15 else None}
        options["wait"] = 0 if self.is_settling else random.choice([0, 0, 0, 0.5])

        async def stream(chat):
            self.drew("streaming")
            events = [event async for event in chat.stream(text, **options)]
            require(events[-1].type == "turn.ended", "a stream ends with its turn")
            return self._returned(text, events[-1].turn)

        async def send(chat):
            return self._returned(text, await chat.send(text, **options))

        return self._in_the_chat(f"sends {text}", random.choice([send, send, stream]))

    def _returned(self, text, turn):
        require(turn.text == text and turn.state != "executing", "a message gets its own turn", turn)
        require(turn.state != "succeeded" or turn.reply, "a turn that has succeeded has a reply", turn)
        require(turn.state != "waiting_human" or turn.requests, "a turn that waits has a request", turn)
        if turn.output == 1:
            self.drew("typed output")
        return turn

    def _go_on(self):
        if self.random.random() < 0.3:
            return self._start("resumes the run", lambda runtime: runtime.resume(self.run))
        return self._in_the_chat("resumes", lambda chat: chat.resume())

    def _call(self):
        if self._calls and self.random.random() < 0.5:
            self.drew("the application repeats a call")
            name, arguments, key = self.random.choice(self._calls[-2:])
        else:
            self.drew("the application calls")
            (name, arguments), key = self.model.some_call(), self.model.tag()
            self._calls.append((name, arguments, key))
            self.judge.by_the_application.add(wish := (name, arguments["tag"]))
            self.judge.ledger.asks[wish] += 1
        return self._in_the_chat(f"calls {name} {arguments}", lambda chat: chat.call(name, arguments, key=key))

    def _lift(self):
        if self.rejected:
            self.drew("a rejection is lifted")
            return self._start("lifts", lambda runtime: runtime.lift(self.rejected[-1], by="ann"))

    def _roll_back(self):
        return self._start("rolls back", lambda runtime: runtime.rollback(self.run, by="ann"))

    def _is_at_rest(self):
        state = self.judge.state
        return not (state.conversation.chat.open or state.calls.running or state.calls.unknown or state.undo.queue)

    async def _settle(self):
        """A caller that got no answer sends its message again."""
        self._work += [self._send(text) for text in self.messages if text not in self.judge.keys]
        await asyncio.sleep(0.1)
        await self._come_to_rest()
        for _ in range(5):  # a limit may stop a turn before the model has heard
            last = await self._speak()
            await self._come_to_rest()
            if last and last.state == "succeeded":
                self.judge.require_heard(self.messages)
                self.judge.hearing.at_rest()
                self.drew("the model has heard all")
                break
        self.judge.require_true_calls(await self._in_the_chat("lists the turns", lambda chat: chat.turns()))


class RunHistory(AgentHistory):
    def __init__(self, seed):
        self._amendments = {}  # with their times
        super().__init__(seed, {})

    def _speak(self):
        if not self.run:
            self.drew("a run")
            return self._start("runs", lambda runtime: runtime.run("The goal.", key="k", principal="rae"))
        self.messages.append(text := f"Message {len(self.messages) + 1}.")
        what = self.random.choice(["constraint", "constraint", "goal"])

        async def amend(runtime):
            await runtime.amend(self.run, **{what: text}, by="rae")
            self.drew("an amendment")
            if what == "constraint":  # a goal may be replaced before it is read
                self._amendments[text] = self.clock.now

        return self._start(f"amends the {what}: {text}", amend)

    def _go_on(self):
        return self._start("resumes", lambda runtime: runtime.resume(self.run))

    def _is_at_rest(self):
        return self.judge.state.ended

    async def _settle(self):
        if not self.run:
            await self._speak()
        await self._come_to_rest()
        self.drew(f"a run has {self.judge.state.ended.state}")
        if self.judge.state.ended.state == "succeeded":
            in_time = [text for text, at in self._amendments.items() if at < self.judge.ended_at - _TOO_LATE]
            self.judge.require_heard(in_time)
            self.judge.hearing.at_rest()

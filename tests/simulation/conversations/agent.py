"""The outside agent. It uses whatever it has been told, and repeats itself under the same key, a new one or none."""

from dataclasses import dataclass

from planrail import values
from planrail.core import events as e
from planrail.core.conversation.plans import mark_of
from simulation.conversations.call import Call
from simulation.conversations.configuration import SPECS
from simulation.tools import DOCS, FORBIDDEN


@dataclass(eq=False)
class Wish:
    tool: str
    arguments: dict
    key: str | None
    is_over: bool = False


class Agent:
    def __init__(self, history, chat):
        self.history, self.chat, self.random = history, chat, history.random
        self.wishes, self.results = [], []

    def _new_wish(self):
        random, tools = self.random, self.history.configuration.tools
        arguments = {"tag": random.choice(["t1", "t1", "t2"]), "doc": random.choice([*DOCS, "a", "a"]), "value": None}
        arguments["amount"] = random.choice([10, 60, 60, 90])
        if self.results and random.random() < 0.6:
            arguments["value"] = random.choice(self.results)
        elif random.random() < 0.05:
            arguments["value"] = FORBIDDEN
        return self._wish(random.choice(tools if self.wishes else tools[:2]), arguments)

    def _wish(self, tool, arguments):
        key = None if self.random.random() < 0.2 else f"key{self.random.randint(0, len(self.wishes))}"
        self.wishes.append(Wish(tool, arguments, key))
        return self.wishes[-1]

    def next_wish(self):
        chance, left = self.random.random(), [wish for wish in self.wishes if not wish.is_over]
        if left and chance < 0.4:
            return self.random.choice(left)
        if self.wishes and chance < 0.65:
            earlier = self.random.choice(self.wishes[-3:])
            return earlier if self.random.random() < 0.4 else self._wish(earlier.tool, earlier.arguments)
        return self._new_wish()

    def call(self, log, wish):
        self.history.note(self.chat.run, f"{log.process.name} calls {wish}")
        earlier = self.chat.judge.result_under_its_key(wish)
        outcome = yield from Call(log, wish.tool, wish.arguments, wish.key).outcome()
        if outcome is None:
            wish.is_over |= self.chat.judge.ledger.is_cancelled
            return
        self.history.note(self.chat.run, f"{wish.key}: {outcome.step} {outcome.state} {outcome.message}")
        self.chat.judge.told(wish, outcome, earlier)
        wish.is_over = outcome.state != "waiting_human"
        if outcome.state == "succeeded" and outcome.result and wish.tool in ("read", "fetch", "peek"):
            self.results.append(outcome.result)
        if outcome.request and outcome.request.step == outcome.step and self.random.random() < 0.1:
            self._wish(wish.tool, outcome.arguments)  # as its request shows it

    def submit_a_plan(self, log):
        """It claims to cover every risky call, so the gate alone decides what the approval is good for."""
        log.take_stock()
        wishes = [self._new_wish() for _ in range(self.random.randint(1, 3))]
        risky = [wish for wish in wishes if SPECS[wish.tool].has_side_effects]
        if risky and not log.state.stopping:
            calls = [{"tool": wish.tool, "arguments": wish.arguments | {"key": None}, "known": True} for wish in risky]
            marks = [mark_of(call["tool"], call["arguments"]) for call in calls]
            covers = [{"mark": mark, "after": marks[:number]} for number, mark in enumerate(marks)]
            log.observe([*log.opening(), e.PlanSubmitted(values.digest(calls), "", calls, covers)])

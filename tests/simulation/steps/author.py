"""Writes plans that nest every kind of step, and revises them. No two steps have the same id."""

import copy
from itertools import count
from typing import NamedTuple

from simulation.steps.tools import DOCS
from simulation.turns.loop import PROCESS

EVENTS = {"news": False, "go": True}  # whether a wait trusts it
_EFFECTS = ["put", "note", "book", "book", "greet", "debit", "debit", "credit", "ship", "ship"]
_KINDS = {
    "effect": 7,
    "read": 3,
    "fetch": 1,
    "compute": 1.5,
    "ask": 1.5,
    "timer": 0.5,
    "event": 1,
    "body": 6,
    "plan": 1.5,
}
# Some faults show only where a few kinds meet, so a history has more of some.
THEMES = {
    "anything": {},
    "events": {"event": 7},
    "labels": {"compute": 6, "ask": 4, "plan": 3},
    "stale work": {"read": 5, "body": 9},
}
_DEEPEST = 2


class Scope(NamedTuple):
    place: str | None  # the step that gives it; None at the top
    values: tuple[str, ...] = ()  # the steps outside whose results may be used
    depth: int = 0
    is_parallel: bool = False  # several items may be here at once

    @property
    def text(self):
        return f"${{{self.place}}}" if self.place else ""

    @property
    def expression(self):
        return f"string(steps.{self.place})" if self.place else "''"


class Author:
    def __init__(self, history):
        self._history, self._random, self._numbers = history, history.random, count(1)
        random = self._random
        self._kinds = {name: weight for name, weight in _KINDS.items() if name == "effect" or random.random() < 0.8}
        self._kinds |= THEMES[history.theme]
        self._effects = random.sample(_EFFECTS, random.choice([2, 4, 8]))
        self._has_debit = False  # two steps that write one resource would need an order
        self.steps = {}  # by id, as last written

    def plan(self):
        steps, scope, how_many = [], Scope(None), self._random.choice([1, 2, 2, 3])
        if tool := {"labels": "fetch", "stale work": "read"}.get(self._history.theme):
            first = self._add(steps)
            first |= self._call(tool, first["id"], scope)
            scope, how_many = scope._replace(values=(first["id"],)), how_many + (tool == "fetch")
        self._steps(scope, how_many, steps)
        plan = {"goal": "A goal", "steps": steps}
        return plan | ({"on_failure": "compensate"} if self._random.random() < 0.4 else {})

    def _add(self, steps, **fields):
        steps.append(step := {"id": f"s{next(self._numbers)}", **fields})
        self.steps[step["id"]] = step
        return step

    def _steps(self, scope, how_many, steps=None):
        random, steps, last, is_certain = self._random, steps or [], None, False
        for _ in range(how_many):
            kinds = {k: w for k, w in self._kinds.items() if scope.depth < _DEEPEST or k not in ("body", "plan")}
            (kind,) = random.choices(list(kinds), list(kinds.values()))
            fields, inner = {}, scope
            if random.random() < {"body": 0.85, "effect": 0.3, "plan": 0.4, "ask": 0.2, "event": 0.4}.get(kind, 0):
                fields, inner = self._loop(steps, scope, is_rounds=random.random() < 0.25 + (kind == "event") / 2)
            step = self._add(steps, **fields)
            step |= getattr(self, f"_{kind}")(step["id"], inner)
            self._history.drew(kind)
            if last and random.random() < 0.7:
                step["depends_on" if is_certain and random.random() < 0.9 else "after"] = [last]
            last, is_certain = step["id"], False
            if kind in ("effect", "read", "fetch") and random.random() < 0.08:
                step["optional"] = True
            elif scope.place and random.random() < 0.08:
                step["when"] = f"!{scope.expression}.endsWith('y')"
            else:
                scope, is_certain = scope._replace(values=(*scope.values, last)), True
        return steps

    def _loop(self, steps, scope, *, is_rounds):
        random, inner = self._random, scope._replace(place="item")
        if scope.depth:
            self._history.drew("a loop in a body")
        if is_rounds:
            self._history.drew("repeat")
            following = f"string(item).endsWith('.0') ? dyn({scope.expression} + '.1') : null"
            return {"repeat": {"start": f"{scope.text}.0", "next": following, "max": 2}}, inner
        if random.random() < (0.8 if self._history.theme == "stale work" else 0.4):
            names = self._add(steps, tool="names")
            names["arguments"] = {"tag": f"{names['id']}@{scope.text}", "doc": random.choice(DOCS)}
            items = f"${{{names['id']}}}"
        else:
            items = [f"{scope.text}.{name}" for name in "xyz"[: random.choice([2, 2, 3]) - (scope.depth > 1)]]
        fields = {"for_each": items, "on_item_failure": random.choice(["fail", "stop", "continue"])}
        self._history.drew(f"on_item_failure: {fields['on_item_failure']}")
        fields |= random.choice([{}, {"max_parallel": 1}, {"max_parallel": 1}, {"max_parallel": 2}])
        return fields, inner._replace(is_parallel=scope.is_parallel or fields.get("max_parallel") != 1)

    def _value(self, scope):
        values = scope.values[-self._random.choice([1, 1, 3]) :]
        return f"${{{self._random.choice(values)}}}" if values and self._random.random() < 0.8 else "plain"

    def _call(self, tool, id, scope):
        arguments = {"tag": f"{id}@{scope.text}", "value": self._value(scope), "doc": self._random.choice(DOCS)}
        return {"tool": tool, "arguments": arguments}

    def _effect(self, id, scope):
        tool = self._random.choice(self._effects)
        tool = "credit" if tool == "debit" and (self._has_debit or scope.is_parallel) else tool
        self._has_debit |= tool == "debit"
        return self._call(tool, id, scope)

    def _read(self, id, scope):
        return self._call("read", id, scope)

    def _fetch(self, id, scope):
        return self._call("fetch", id, scope)

    def _compute(self, id, scope):
        return {"compute": f"[steps.{scope.values[-1]}]" if scope.values else "string(now)"}

    def _ask(self, id, scope):
        return {"ask": f"Shorten {self._value(scope)} for {id}@{scope.text}"}

    def _timer(self, id, scope):
        return {"wait": {"seconds": self._random.choice([0.2, 1.5])}}

    def _event(self, id, scope):
        name = self._random.choice(list(EVENTS))
        return {"wait": {"event": name, "timeout": self._random.choice([25, 5000]), "trusted": EVENTS[name]}}

    def _inside(self, steps, scope):
        steps = self._steps(scope, self._random.choice([1, 2, 2, 3]), steps)
        return {"steps": steps, "output": f"${{{self._random.choice(steps[-2:])['id']}}}"}

    def _body(self, id, scope):
        steps = []
        if scope.place == "item":
            scope = scope._replace(place=self._add(steps, compute="item")["id"])
        return self._inside(steps, scope._replace(depth=scope.depth + 1))

    def _plan(self, id, scope):
        steps = []
        place, value = (self._add(steps, compute=f"inputs.{name}")["id"] for name in ("place", "value"))
        inside = self._inside(steps, Scope(place, (value,), scope.depth + 1, scope.is_parallel))
        plan = {"goal": "A part", "inputs": {"place": {}, "value": {}}, **inside}
        return {"plan": plan, "arguments": {"place": scope.text, "value": self._value(scope)}}

    # As a planner

    async def next_step(self, context):
        history, random = self._history, self._random
        PROCESS.get().may_die("while planning")
        if context.plan is None:
            return {"decision": "give_up" if context.refusals else "plan", "plan": history.plan, "reason": "Refused."}
        if not context.failed_steps:
            return self._redefine() if random.random() < history.trouble * 2 else {"decision": "finish"}
        if len(context.refusals) > 1 or random.random() < history.trouble / 2:
            return {"decision": "give_up", "reason": "It is too hard."}
        steps = []
        for id in context.failed_steps:
            first = self._add(steps, tool="read")
            first["arguments"] = {"tag": f"{first['id']}@", "doc": random.choice(DOCS)}
            steps.append(step := copy.deepcopy(self._as_it_stands(id)))
            step["depends_on"] = [*step.get("depends_on", ()), first["id"]]
            if not context.refusals and random.random() < 0.3:
                self._change(step)
        history.drew("a planner tries a step again")
        return {"decision": "patch", "upsert": steps}

    def _as_it_stands(self, id):
        return self._history.judge.state.plan.definitions[id]

    def _redefine(self):
        self._change(step := copy.deepcopy(self._as_it_stands(self._random.choice(self._history.plan["steps"])["id"])))
        return {"decision": "patch", "upsert": [step]}

    def _change(self, step):
        self._history.drew("a planner redefines a step")
        if body := step.get("plan", step).get("steps"):
            self._add(body, compute="1")
        elif "tool" in step:
            step["arguments"]["amount"] = next(self._numbers) + 100

"""A provider, and a model that replies at random. Each reply has a mark by which the judge can follow it."""

import asyncio
import json
import re
from itertools import count

from planrail.errors import ModelError
from planrail.models.base import Reply, estimate_tokens
from planrail.models.history import ModelCall, response_of
from simulation.turns.loop import PROCESS
from simulation.turns.tools import DOCS, FORBIDDEN, SPECS

_FAULTS = ["an outage", "a refusal", "an overflow", "a reply breaks off", "an empty reply"]
_OWN = ["submit_plan"] * 4 + ["achieve", "wait_until", "read_result", "ask_user"]


class RandomModel:
    def __init__(self, history):
        self._history, self._random, self._numbers = history, history.random, count(1)
        self.is_small = self._random.random() < 0.1
        names = sorted(SPECS)
        self._tools = [*self._random.sample(names, 2), *self._random.sample(names[:1] + names[4:], 1), "send", "ship"]
        self._earlier = []  # replies that it may give again

    async def complete(self, messages, schema=None, max_tokens=None):
        PROCESS.get().may_die("while compacting")
        self._history.drew("compaction")
        if self._random.random() < self._history.trouble / 3:
            raise ModelError("It is down.", "", code="model_unavailable")
        return Reply("A summary.", 10, 10)

    async def respond(self, request, max_tokens=None):
        history, random, process = self._history, self._random, PROCESS.get()
        process.must_live()
        history.judged(history.judge.requested, request)
        await asyncio.sleep(random.choice([0, 0, 0.1]))
        process.may_die("while the model is asked", 2)
        tokens = sum(map(estimate_tokens, request.texts()))
        if random.random() < history.trouble * 0.5:
            return self._fault(random.choice(_FAULTS), request, tokens)
        mark, calls = f"[r{next(self._numbers)}]", self._calls(request)
        if request.on_text:
            request.on_text(mark)
        made = [
            ModelCall(f"{mark}{number}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
            for number, (name, arguments) in enumerate(calls)
        ]
        history.note("model", f"{mark} {calls}")
        history.judged(history.judge.replied, request, mark, calls)
        return Reply(mark, tokens, 10, calls=[{}] * len(made), response=response_of(mark, made))

    def _fault(self, fault, request, tokens):
        self._history.drew(fault)
        self._history.note("model", fault)
        if fault == "an outage":
            raise ModelError("It is down.", "", code="model_unavailable")
        if fault in ("a refusal", "an overflow"):
            self._history.judge.refused(request)
        if fault == "an overflow":
            raise ModelError("It is too long.", "", code="context_overflow")
        refusal, cut_off = "No." if fault == "a refusal" else None, fault == "a reply breaks off"
        return Reply("", tokens, 0, cut_off=cut_off, refusal=refusal, response=response_of("", []))

    def _calls(self, request):
        random, offered = self._random, {function.name for function in request.functions}
        if self._history.is_settling or random.random() < 0.25:
            is_right = self._history.is_settling or random.random() < 0.7
            return [("final_answer", {"value": 1 if is_right else "one"})] if "final_answer" in offered else []
        if self._earlier and random.random() < (0.7 if "again" in request.texts()[-1] else 0.25):
            self._history.drew("the model asks again")
            return random.choice(self._earlier[-2:])
        if random.random() < 0.4 and (name := random.choice(_OWN)) in offered:
            self._history.drew(name)
            calls = [(name, getattr(self, f"_{name}")(request))]
        else:
            calls = [self._call() for _ in range(random.choice([1, 1, 1, 2, 3]))]
        if random.random() < self._history.trouble / 3:
            self._history.drew("a bad call")
            bad = [("nothing", {}), ("send", {"tag": 1}), ("send", "{"), ("read_result", {"reference": "x"}), calls[0]]
            calls.insert(random.randint(0, len(calls)), random.choice(bad))
        if len(calls) > 1:
            self._history.drew("parallel calls")
        self._earlier.append(calls)
        return calls

    def tag(self):
        return f"t{next(self._numbers)}"

    def _call(self):
        random = self._random
        value = random.choice([None] * 6 + [FORBIDDEN, "text of a", "text of a"])
        name, amount = random.choice(self._tools), random.choice([10, 60])
        return name, {"tag": self.tag(), "value": value, "doc": random.choice(DOCS), "amount": amount}

    def some_call(self):
        """For the application: now and then, one that the model has asked for."""
        known = [call for calls in self._earlier[-2:] for call in calls if call[0] in SPECS and "doc" in call[1]]
        return self._random.choice(known) if known and self._random.random() < 0.3 else self._call()

    def _submit_plan(self, request):
        random, steps = self._random, []
        for number in range(random.randint(1, 4)):
            name, arguments = self._call()
            step = {"id": f"s{number}", "tool": name, "arguments": arguments}
            earlier, tag = random.choice(steps)["id"] if steps else None, arguments["tag"]
            match random.choice(["", "depends_on", "depends_on", "a reference", "a reference", "for_each", "when"]):
                case "depends_on" if earlier:
                    step["depends_on"] = [earlier]
                case "a reference" if earlier:
                    arguments["value"] = f"${{{earlier}}}"
                case "when" if earlier:
                    step["when"] = f"steps.{earlier} {random.choice(['==', '!=', '!='])} 'busy'"
                case "for_each":
                    step["for_each"], arguments["tag"] = [f"{tag}.0", f"{tag}.1"], "${item}"
            steps.append(step)
        return {"goal": "Do it", "steps": steps}

    def _achieve(self, request):
        doc = self._random.choice(DOCS)
        return {"facts": [f"published({doc}, {self.tag()})"]}

    def _wait_until(self, request):
        when = {"condition": "result == 'ready'", "every_seconds": 0.2, "for_seconds": 0.7}
        return {"tool": "status", "arguments": {"tag": self.tag()}, **when}

    def _read_result(self, request):
        references = re.findall(r"Its reference is (\S+)\.", "".join(request.texts()[-6:]))
        return {"reference": self._random.choice(references or ["${nothing}"])}

    def _ask_user(self, request):
        return {"question": "Which?"}

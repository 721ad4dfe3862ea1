"""Writes random plans and revisions. As a planner it is careless, and uses whatever it has been shown."""

import re

from simulation.tools import DOCS, SENSITIVE, SPECS, UNTRUSTED

YES_OR_NO = "Go on?"
_LABELLED = re.compile(f"{UNTRUSTED}|{SENSITIVE}")
_DECLARATIONS = [{"limit": {"default": 9000}}, {"strict": {"type": "boolean", "default": False}}]
_QUESTIONS = [
    {"question": "Which?"},
    {"question": YES_OR_NO, "input": "go", "answer_schema": {"type": "boolean"}},
    {"question": "How many?", "input": "limit", "answer_schema": {"type": "integer"}},
]


class Author:
    """Each step that it writes has a tag of its own, so equal calls come only from what it repeats on purpose."""

    def __init__(self, random, tools, drew):
        self.random, self.tools, self.drew = random, tools, drew
        self.written = 0
        self.has_read = []  # labelled text

    def _step(self, earlier, id=None, tool=None):
        random = self.random
        self.written += 1
        arguments = {"tag": f"t{self.written}", "doc": random.choice([*DOCS, "a"]), "value": None}
        arguments["amount"] = random.choice([10, 10, 30, 60, 90])
        step = {"id": id or f"s{self.written}", "tool": tool or random.choice(self.tools), "arguments": arguments}
        ids = [other["id"] for other in earlier]
        if self.has_read and random.random() < 0.6:
            arguments["value"] = random.choice(self.has_read)
            self.drew("planner copies labelled text")
        elif ids and random.random() < 0.35:
            arguments["value"] = f"${{{random.choice(ids)}}}"
        if ids and random.random() < 0.6:
            order = random.choice(["depends_on", "depends_on", "after"])
            step[order] = random.sample(ids, random.randint(1, min(2, len(ids))))
        lists = [other["id"] for other in earlier if other["tool"] == "list" and "for_each" not in other]
        oddity = random.randrange(24)
        if lists and oddity >= 10:
            step["for_each"], arguments["tag"] = f"${{{random.choice(lists)}}}", f"t{self.written}-${{item}}"
        elif oddity < 2:
            step["optional"] = True
        elif oddity < 5:
            step["for_each"], arguments["tag"] = [1, 2], f"t{self.written}-${{item}}"
        elif oddity == 5 and ids:
            step["when"] = f"states.{random.choice(ids)} != 'succeeded'"
        elif oddity == 6 and SPECS[step["tool"]].idempotent:
            step["poll"], step["success_criteria"] = {"every": 1, "for": 3}, ["result != 'bad'"]
        elif oddity == 7:
            step["locked"] = True
        return step

    def _steps(self, earlier, count):
        steps = []
        for _ in range(count):
            steps.append(self._step([*earlier, *steps]))
        return steps

    def _there_and_back(self, earlier):
        """Calls a, b and a again, as in off, on, off."""
        tool = self.tools[-1]
        first, second = self._step(earlier, tool=tool), self._step([], tool=tool)
        second["arguments"]["doc"] = first["arguments"]["doc"]
        order = self.random.choice(["depends_on", "after"])
        return [first, second | {order: [first["id"]]}, first | {"id": f"{first['id']}_again", order: [second["id"]]}]

    def plan(self):
        random = self.random
        readers = [name for name in self.tools if SPECS[name].reads]
        steps = [self._step([], tool=random.choice(readers))] if readers and random.random() < 0.7 else []
        steps += self._steps(steps, random.randint(1, 4))
        if SPECS[steps[0]["tool"]].reads:  # all rests on one read, as a release rests on its source
            for step in steps[1:]:
                step.setdefault("depends_on", [steps[0]["id"]])
        if random.random() < 0.12:
            steps += self._there_and_back(steps)
        plan = {"steps": steps, "on_failure": random.choice(["keep", "compensate"])}
        if random.random() < 0.25:
            plan["inputs"] = random.choice(_DECLARATIONS)
        if random.random() < 0.1:
            answer = random.choice(["replan", "ask", "stop"])
            plan["assumptions"] = [
                {"claim": "it is fine", "verified_by": steps[0]["id"], "holds": "result != 'odd'", "if_false": answer}
            ]
        return plan

    def decision(self, context):
        random = self.random
        self.has_read = sorted({*self.has_read, *_LABELLED.findall(repr([context.steps, context.refusals]))})
        if random.random() < 0.06:
            return {"decision": "clarify", **random.choice(_QUESTIONS)}
        if context.plan is None:
            return {"decision": "plan", "plan": self.plan()}
        if not context.plan.steps or (context.trigger == "idle" and random.random() < 0.5):
            return {"decision": "finish"}
        return self._revision(context.plan.to_dict(), context.failed_steps)

    def _revision(self, plan, failed):
        random, steps = self.random, plan["steps"]
        ids = [step["id"] for step in steps]
        chosen = random.choice(failed if failed and random.random() < 0.7 else ids)
        before, step = steps[: ids.index(chosen)], steps[ids.index(chosen)]
        self.written += 1
        match random.randrange(16):
            case 0 | 1 | 2:
                return _patch(self._step(before, chosen))
            case 3:
                return _patch(*self._steps(steps, 2))
            case 4:
                return _patch(self._step(before), remove=[chosen])
            case 5:
                return _patch({**step, "optional": True})
            case 6 | 7:
                return _patch(step, self._step([]))
            case 8:
                self.drew("a step is renamed")
                return _patch({**step, "id": f"copy{self.written}"}, self._step([]), remove=[chosen])
            case 9:
                return {"decision": "plan", "plan": self.plan()}
            case 10 | 11:
                header = {"on_failure": random.choice(["keep", "compensate"]), "inputs": random.choice(_DECLARATIONS)}
                return {"decision": "plan", "plan": header | {"steps": [*steps, self._step([])]}}
            case 12 | 13:
                made = step if "for_each" not in step and random.random() < 0.5 else self._step([])
                again = random.random() < 0.3
                return {"decision": "tool_call", "tool": made["tool"], "arguments": made["arguments"], "again": again}
            case 14:
                return random.choice([{"decision": "request_human"}, {"no": 1}, _patch({"id": "x", "tool": "no"})])
        return {"decision": random.choice(["finish", "give_up"])}


def _patch(*steps, remove=()):
    return {"decision": "patch", "upsert": list(steps), "remove": list(remove)}

"""Tools of every kind, and random plans and revisions over them."""

from typing import Any

from planrail import tool

DOCS = ("a", "b")
FORBIDDEN = "forbidden"


def _call(tag: str, value: Any = None, doc: str = "a") -> Any: ...


def _hook(*args, **arguments): ...


_OPTIONS = {
    "read": {"risk": "low", "reads": ["doc:{doc}"], "on_conflict": "lock"},
    "look": {"risk": "low", "retries": 1, "success_criteria": ["result != 'bad'"]},
    "fetch": {"risk": "low", "untrusted": True},
    "put": {"risk": "medium", "idempotent": True, "writes": ["doc:{doc}"], "on_conflict": "lock", "compensate": _hook},
    "book": {"risk": "medium", "compensate": _hook, "reconcile": _hook, "success_criteria": ["result != 'bad'"]},
    "pay": {"risk": "medium", "once": "pay:{doc}", "retries": 1},
    "send": {"risk": "high"},
    "ship": {"risk": "high", "preconditions": ["open"], "compensate": _hook, "reconcile": _hook, "retries": 1},
    "drop": {"risk": "critical"},
}
SPECS = {name: tool(name=name, **options)(_call).spec for name, options in _OPTIONS.items()}
_OFTEN = [*SPECS, "read", "read", "book", "book", "send", "ship"]


def random_setup(random):
    rules = [{"tool": "*", "when": f"arguments.value == '{FORBIDDEN}'", "effect": "deny"}]
    return {
        "tools": [spec.to_dict() for spec in SPECS.values()],
        "schemes": ["doc"],
        "probes": ["open"],
        "planners": ["random"],
        "policy": {"approval_ttl": 1000, "approve_plans": random.random() < 0.15, "rules": rules},
        "budget": {
            "max_steps": random.choice([8, 60, 60, 60]),
            "max_decisions": 12,
            "max_replans": random.choice([2, 8, 8]),
            "max_parallel": random.choice([1, 3, 16]),
            "on_exhausted": random.choice(["fail", "fail", "ask"]),
        },
    }


class Author:
    """Gives each step that it writes a tag of its own, so that two equal calls are never both meant."""

    def __init__(self):
        self.written = 0
        self.copied = set()

    def step(self, random, earlier, id=None):
        self.written += 1
        arguments = {"tag": f"t{self.written}", "doc": random.choice(DOCS), "value": None}
        step = {"id": id or f"s{self.written}", "tool": random.choice(_OFTEN), "arguments": arguments}
        if earlier and random.random() < 0.5:
            arguments["value"] = f"${{{random.choice(earlier)}}}"
        if earlier and random.random() < 0.6:
            order = random.choice(["depends_on", "depends_on", "after"])
            step[order] = random.sample(earlier, random.randint(1, min(2, len(earlier))))
        oddity = random.randrange(24)
        if oddity < 2:
            step["optional"] = True
        elif oddity < 4:
            step["for_each"], arguments["tag"] = [1, 2], f"t{self.written}-${{item}}"
        elif oddity == 4 and earlier:
            step["when"] = f"states.{random.choice(earlier)} != 'succeeded'"
        elif oddity == 5 and SPECS[step["tool"]].idempotent:
            step["poll"], step["success_criteria"] = {"every": 1, "for": 3}, ["result != 'bad'"]
        elif oddity == 6:
            step["locked"] = True
        return step

    def steps(self, random, earlier, count):
        steps = []
        for _ in range(count):
            steps.append(self.step(random, [*earlier, *(step["id"] for step in steps)]))
        return steps

    def plan(self, random):
        steps = self.steps(random, [], random.randint(1, 6))
        if random.random() < 0.4:  # all rests on one read, as a release rests on its source
            steps[0]["tool"] = "read"
            for step in steps[1:]:
                step.setdefault("depends_on", [steps[0]["id"]])
        plan = {"steps": steps, "on_failure": random.choice(["keep", "compensate"])}
        if random.random() < 0.15:
            answer = random.choice(["replan", "ask", "stop"])
            plan["assumptions"] = [
                {"claim": "it is fine", "verified_by": steps[0]["id"], "holds": "result != 'odd'", "if_false": answer}
            ]
        return plan

    def decision(self, random, context):
        if context.plan is None:
            return {"decision": "plan", "plan": self.plan(random)}
        steps = context.plan.to_dict()["steps"]
        ids = [step["id"] for step in steps]
        if not ids:
            return {"decision": "finish"}
        chosen = random.choice(context.failed_steps if context.failed_steps and random.random() < 0.7 else ids)
        before, step = ids[: ids.index(chosen)], steps[ids.index(chosen)]
        match random.randrange(14):
            case 0 | 1 | 2 | 3:
                return _patch(self.step(random, before, chosen))
            case 4:
                return _patch(*self.steps(random, ids, 2))
            case 5:
                return _patch(self.step(random, before), remove=[chosen])
            case 6:
                return _patch({**step, "optional": True})
            case 7:
                return _patch(step, self.step(random, []))
            case 8 if step["arguments"]["tag"] not in self.copied:
                self.copied.add(step["arguments"]["tag"])
                return _patch({**step, "id": f"copy{len(self.copied)}"}, remove=[chosen])
            case 9:
                return {"decision": "plan", "plan": self.plan(random)}
            case 10:
                made = self.step(random, [])
                return {"decision": "tool_call", "tool": made["tool"], "arguments": made["arguments"]}
            case 11:
                odd = [{"decision": "clarify", "question": "Which?"}, {"decision": "request_human"}, {"no": 1}]
                return random.choice([*odd, _patch({"id": "x", "tool": "invented"})])
        return {"decision": "finish"}


def _patch(*steps, remove=()):
    return {"decision": "patch", "upsert": list(steps), "remove": list(remove)}

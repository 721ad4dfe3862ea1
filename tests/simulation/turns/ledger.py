"""What was asked for, allowed and done, as the model, the people and the tools know it."""

import json
import re
from collections import Counter
from dataclasses import dataclass

_DEFAULTS = {"value": None, "doc": "a", "amount": 10}


@dataclass
class Effect:
    step: str
    tool: str
    arguments: dict
    receipt: str
    is_undone: bool = False

    @property
    def wish(self):
        return self.tool, self.arguments["tag"]


def content(tool, arguments):
    return json.dumps([tool, _DEFAULTS | arguments], sort_keys=True)


def wishes_in(name, arguments):
    """Each is a tool and a tag."""
    if not isinstance(arguments, dict):
        return []
    if name == "submit_plan":
        steps = arguments["steps"]
        return [(it["tool"], tag) for it in steps for tag in it.get("for_each") or [it["arguments"]["tag"]]]
    if name == "achieve":
        return [("publish", re.search(r"t\d+", arguments["facts"][0])[0])]
    return [(name, arguments["tag"])] if "tag" in arguments else []


class Ledger:
    def __init__(self):
        self.effects = []
        self.asks = Counter()  # by wish
        self.approvals, self.repeats_allowed = Counter(), Counter()  # that are unused, by content

    def add(self, step, tool, arguments):
        self.effects.append(effect := Effect(step, tool, arguments, f"<receipt {len(self.effects)}>"))
        return effect

    def standing(self):
        return [effect for effect in self.effects if not effect.is_undone]

    def receipt_of(self, step):
        return next((effect.receipt for effect in self.standing() if effect.step == step), None)

    def undo(self, tool, tag, receipt):
        found = [effect for effect in self.effects if effect.wish == (tool, tag)]
        for effect in [effect for effect in found if effect.receipt == receipt] or found[-1:]:
            effect.is_undone = True

    def approved(self, request, edits):
        if request.kind == "plan_approval":
            self.approvals.update(
                content(it["tool"], it["arguments"]) for it in request.details["calls"] if it.get("known", True)
            )
        elif request.kind == "approval":
            self.approvals[key := content(request.tool, request.arguments | (edits or {}))] += 1
            self.repeats_allowed[key] += "an equal call" in request.message

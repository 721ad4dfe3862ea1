"""A runtime's tools, policy and budget, which may change whenever a run is resumed."""

from dataclasses import dataclass, replace
from functools import cache

from simulation import extras
from simulation.tools import FORBIDDEN, MONEY, SPECS

REQUESTER = "rae"
TOTAL = 100
_SPENT = f"sum(calls.filter(c, c.tool in {list(MONEY)}).map(c, c.arguments.amount))"
_RULES = {
    "forbidden": [{"tool": "*", "effect": "deny", "when": f"arguments.value == '{FORBIDDEN}'"}],
    "total": [
        {"tool": name, "effect": "deny", "when": f"{_SPENT} + double(arguments.amount) > {TOTAL}"} for name in MONEY
    ],
    "limit": [{"tool": "send", "effect": "allow", "when": "has(inputs.limit) && arguments.amount <= inputs.limit"}],
    "strict": [{"tool": "mail", "effect": "require_approval", "when": "has(inputs.strict) && inputs.strict == 'true'"}],
    "finance": [{"tool": name, "effect": "require_approval", "role": "finance"} for name in ("book", "send", "put")],
    "no_debit": [{"tool": "debit", "effect": "deny"}],
}


@dataclass(frozen=True)
class Configuration:
    tools: tuple[str, ...]
    resolving: tuple[str, ...]
    rules: frozenset[str]
    approve_plans: bool
    budget: dict
    version: int = 1  # of every tool
    ttl: int = 1000
    ann_is_in_finance: bool = True
    may_ship: bool = True
    extras: frozenset[str] = frozenset()

    def roles_of(self, name):
        return ["finance"] if name == "cy" or (name == "ann" and self.ann_is_in_finance) else []

    def permissions_of(self, name):
        return ["shipping"] if name != REQUESTER or self.may_ship else []

    def setup(self):
        rules = [rule for name in sorted(self.rules) for rule in _RULES[name] if rule["tool"] in ("*", *self.tools)]
        rules += extras.rules(self.extras)
        people = {
            name: {"roles": self.roles_of(name), "permissions": self.permissions_of(name)}
            for name in ("ann", "bo", "cy", REQUESTER)
        }
        policy = {"approval_ttl": self.ttl, "approve_plans": self.approve_plans, "rules": rules, "people": people}
        if limits := extras.limits(self.extras):
            policy["limits"] = limits
        return {
            "tools": [_described(name, self.version) for name in self.tools],
            "resolving": list(self.resolving),
            "schemes": ["doc"],
            "probes": ["open"],
            "planners": ["random"],
            "policy": policy,
            "budget": self.budget,
        }

    def changed(self, random):
        """What changed, and the new configuration."""
        name, change = random.choice(
            [
                ("tool versions", {"version": self.version + 1}),
                ("tool versions", {"version": self.version + 1}),
                ("rules", {"rules": self.rules ^ {random.choice(list(_RULES))}}),
                ("approval_ttl", {"ttl": 20 if self.ttl == 1000 else 1000}),
                ("approve_plans", {"approve_plans": not self.approve_plans}),
                ("roles", {"ann_is_in_finance": not self.ann_is_in_finance}),
                ("permissions", {"may_ship": not self.may_ship}),
            ]
        )
        return name, replace(self, **change)


@cache
def _described(name, version):
    return SPECS[name].to_dict() | {"version": str(version)}


def random_configuration(random):
    """A history has only a few of the tools, so that its calls meet each other."""
    harmless = [name for name, spec in SPECS.items() if not spec.has_side_effects]
    others = [name for name in SPECS if name not in harmless]
    tools = (*random.sample(harmless, random.randint(1, 3)), *random.sample(others, random.choice([1, 2, 2, 3, 5])))
    resolves = random.random() < 0.3
    return Configuration(
        tools=tools,
        resolving=tuple(name for name in tools if resolves and name in others),
        rules=frozenset(name for name in _RULES if name != "no_debit" and random.random() < 0.35),
        approve_plans=random.random() < 0.12,
        budget={
            "max_steps": random.choice([8, 60, 60, 60]),
            "max_decisions": 8,
            "max_replans": random.choice([2, 6, 6]),
            "max_parallel": random.choice([1, 3, 16]),
            "on_exhausted": random.choice(["fail", "fail", "fail", "ask"]),
        },
    )

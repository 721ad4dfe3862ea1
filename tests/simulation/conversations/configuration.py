"""A process's tools and policy. For a while, the processes of one history may have different ones."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

from planrail.core.config import KnownTools
from planrail.tools.spec import ToolSpec
from simulation import extras, tools

OWNER = "rae"
FINANCE = ("book", "send", "put")
SPECS = tools.SPECS | tools.specs_of(
    {
        "verify": {"risk": "low", "reads": ["doc:{doc}"], "on_conflict": "lock", "effects": ["sound({doc})"]},
        "void": {"risk": "medium", "effects": ["not sound({doc})"]},
        "publish": {"risk": "medium", "preconditions": ["sound({doc})"]},
    }
)
_RULES = {
    "forbidden": [{"tool": "*", "effect": "deny", "when": f"arguments.value == '{tools.FORBIDDEN}'"}],
    "finance": [{"tool": name, "effect": "require_approval", "role": "finance"} for name in FINANCE],
}


@dataclass(frozen=True)
class Configuration:
    tools: tuple[str, ...]
    resolving: tuple[str, ...]
    rules: frozenset[str]
    extras: frozenset[str]
    watch_only: bool
    edition: int = 1  # of every tool's description. Its version stays, as under another framework
    ttl: int = 1000
    ann_is_in_finance: bool = True
    may_ship: bool = True

    def roles_of(self, name):
        return ["finance"] if name == "cy" or (name == "ann" and self.ann_is_in_finance) else []

    @cached_property
    def known_tools(self):
        described = [_described(name, self.edition) for name in self.tools]
        return KnownTools([data for data, _ in described], {spec.name: spec for _, spec in described})

    @cached_property
    def setup(self):
        policy = {
            "approval_ttl": self.ttl,
            "rules": [rule for name in sorted(self.rules) for rule in _RULES[name]] + extras.rules(self.extras),
            "limits": extras.limits(self.extras),
            "people": {name: {"roles": self.roles_of(name), "permissions": ["shipping"]} for name in ("ann", "cy")},
            "watch_only": self.watch_only,
        }
        return {
            "tools": self.known_tools.recorded,
            "resolving": list(self.resolving),
            "schemes": ["doc"],
            "probes": ["open"],
            "policy": policy,
            "principal": {"name": OWNER, "roles": [], "permissions": ["shipping"] * self.may_ship, "tenant": "default"},
        }

    def changed(self, random):
        """What changed, and the new configuration."""
        name, change = random.choice(
            [
                ("tools", {"edition": self.edition + 1}),
                ("tools", {"edition": self.edition + 1}),
                ("rules", {"rules": self.rules ^ {random.choice(list(_RULES))}}),
                ("limits and checks", {"extras": extras.random_extras(random)}),
                ("approval_ttl", {"ttl": 20 if self.ttl == 1000 else 1000}),
                ("roles", {"ann_is_in_finance": not self.ann_is_in_finance}),
                ("permissions", {"may_ship": not self.may_ship}),
                ("watch_only", {"watch_only": not self.watch_only and random.random() < 0.3}),
            ]
        )
        return name, replace(self, **change)


@cache
def _described(name, edition):
    data = SPECS[name].to_dict() | {"description": f"Edition {edition}."}
    return data, ToolSpec.from_dict(data)


def random_configuration(random):
    """A history has only a few of the tools, so that its calls meet each other."""
    names = random.sample(["read", "read", "read", "look", "fetch", "peek"], random.randint(1, 2))
    effectful = [name for name, spec in tools.SPECS.items() if spec.has_side_effects]
    if random.random() < 0.15:
        names += ["verify", "publish", *random.sample(["void", "void", "put", "debit"], 1)]
    else:
        names += random.sample(effectful, random.choice([1, 1, 2, 3]))
    resolves = random.random() < 0.25
    return Configuration(
        tools=tuple(dict.fromkeys(names)),
        resolving=tuple(name for name in effectful if resolves and name in names),
        rules=frozenset(name for name in _RULES if random.random() < 0.35),
        extras=extras.random_extras(random) if random.random() < 0.7 else frozenset(),
        watch_only=random.random() < 0.07,
    )

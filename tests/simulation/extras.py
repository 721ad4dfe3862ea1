"""Limits, checks and `accept_untrusted`, for runs of plans and for conversations. A policy has some, by name."""

from dataclasses import dataclass

ARGUMENTS = ["tag", "value", "doc", "amount"]
_CHECKS = {"frozen": "deny", "watched": "require_approval"}  # each applies to a document of that standing
_ACCEPTING = {
    "accept all": (["mail", "grant", "send", "pay"], ["*"]),
    "accept by name": (["book", "put", "remove"], ARGUMENTS),
    "accept the value": (["debit", "refund", "drop"], ["value"]),
    "accept the tag": (["debit", "ship", "mail"], ["tag"]),
}


@dataclass(frozen=True)
class Limit:
    tools: str
    most: int
    sums: bool
    per: str
    effect: str
    within: int | None = None

    def amount(self, intent):
        applies = self.tools == "*" or intent.tool[0] in self.tools
        return applies * (intent.arguments["amount"] if self.sums else 1)

    def to_dict(self):
        tool = "*" if self.tools == "*" else f"[{self.tools}]*"
        limit = {"tool": tool, "max": self.most, "per": self.per, "effect": self.effect, "within": self.within}
        return limit | ({"sum": "arguments.amount"} if self.sums else {})


# `tools` holds the first letters of their names.
LIMITS = {
    "cap": Limit("bdgmprs", 200, True, "run", "deny"),
    "daily": Limit("bdgmps", 120, True, "principal", "deny", within=100),
    "few": Limit("bdgmps", 2, False, "tenant", "require_approval"),
}


def random_extras(random):
    return frozenset(name for name in (*_CHECKS, *_ACCEPTING, *LIMITS) if random.random() < 0.35)


def rules(extras):
    found = [{"tool": "[!fl]*", "check": f"rules:{it}", "effect": _CHECKS[it]} for it in _CHECKS if it in extras]
    for name, (tools, accepted) in _ACCEPTING.items():
        if name in extras:
            found += [{"tool": tool, "effect": "allow", "accept_untrusted": accepted} for tool in tools]
    return found


def limits(extras):
    return [limit.to_dict() for name, limit in LIMITS.items() if name in extras]


def is_checked(tool):
    return tool[0] not in "fl"


def allowed(extras, tool):
    """Whether one of these rules allows the tool, and the arguments in which they accept labelled data."""
    lists = [accepted for name, (tools, accepted) in _ACCEPTING.items() if name in extras and tool in tools]
    return bool(lists), {name for accepted in lists for name in (ARGUMENTS if accepted == ["*"] else accepted)}


def answers(question, world):
    if question is None:
        return None
    standing = world.standing_of[question.arguments["doc"]]
    if standing == "unreadable":
        return {str(number): {"error": "it raised"} for number in question.checks}
    return {str(n): {"reason": standing} if name == f"rules:{standing}" else {} for n, name in question.checks.items()}


def locks_on_totals(prepare):
    return [f"total:{series}" for series, _ in prepare.totals]

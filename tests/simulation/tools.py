"""Tools of every kind. All take the same arguments, and `tag` tells one planned call from another."""

import json
from typing import Any

from planrail import tool

DOCS = ("a", "b")
FORBIDDEN = "forbidden"  # a value that a rule denies
UNTRUSTED, SENSITIVE = "UNTRUSTED", "SENSITIVE"  # in all that `fetch` and `peek` say, so that it can be traced
MONEY = ("pay", "refund", "grant")
LARGEST_AMOUNT = 80  # a resolving tool's validator lowers any larger one


def _call(tag: str, value: Any = None, doc: str = "a", amount: int = 10, key: str | None = None) -> Any: ...


def _hook(*args, **arguments): ...


_READS = {"risk": "low", "reads": ["doc:{doc}"], "on_conflict": "lock"}
_WRITES = {"writes": ["doc:{doc}"], "on_conflict": "lock"}
_REPEATABLE = {"risk": "medium", "idempotent": True, "retries": 1, "compensate": _hook}
_HOOKS = {"compensate": _hook, "reconcile": _hook}
_OPTIONS = {
    "read": _READS,
    "list": _READS,
    "look": {"risk": "low", "retries": 1, "success_criteria": ["result != 'bad'"]},
    "fetch": {"risk": "low", "untrusted": True, "retries": 2},
    "peek": {"risk": "low", "sensitive": True, "retries": 1},
    "put": _REPEATABLE | _WRITES,  # sets a document's text, and returns the text for its undo to put back
    "grant": _REPEATABLE,
    "refund": _REPEATABLE | {"once": "refund:{doc}"},
    "pay": {"risk": "medium", "once": "pay:{doc}", "retries": 1},
    "book": {"risk": "medium", "success_criteria": ["result != 'bad'"], **_HOOKS},
    "debit": {"risk": "medium", **_WRITES},
    "mail": {"risk": "medium", "outbound": True},
    "send": {"risk": "high", "outbound": True},
    "remove": {"risk": "high", "compensate": _hook, **_WRITES},
    "ship": {"risk": "high", "preconditions": ["open"], "permissions": ["shipping"], "retries": 1, **_HOOKS},
    "drop": {"risk": "critical"},
}


def specs_of(options):
    return {name: tool(name=name, **given)(_call).spec for name, given in options.items()}


SPECS = specs_of(_OPTIONS)


def resolved(arguments, number):
    """What a validator and a default factory make of a call's arguments."""
    return arguments | {"amount": min(arguments["amount"], LARGEST_AMOUNT), "key": arguments["key"] or f"k{number}"}


def content(tool, arguments):
    """Equal for equal calls, whether or not they have been resolved."""
    amount = min(arguments["amount"], LARGEST_AMOUNT)
    return tool, arguments["tag"], arguments["doc"], amount, json.dumps(arguments["value"])


def exactly(intent):
    """Equal for calls that an idempotent tool takes for one. A generated id may be all that it goes by."""
    return *content(intent.tool, intent.arguments), intent.arguments["key"]


def once_key(intent):
    return f"{intent.tool}:{intent.arguments['doc']}" if SPECS[intent.tool].once else None

"""The methods that a Python expression can call, by the type that has them."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from planrail.plans.cel.functions import Work
from planrail.plans.python import operations, patterns, stored
from planrail.plans.python.failures import Caught, Unsupported
from planrail.plans.python.functions import counted_items, key_of, pairs_of
from planrail.plans.python.operations import CHARACTERS_FOR_ONE, iterate, weigh


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


OF_TEXT = _names(
    "lower upper title capitalize casefold swapcase strip lstrip rstrip removeprefix removesuffix replace split rsplit "
    "splitlines partition rpartition join startswith endswith find rfind index rindex count format zfill ljust rjust "
    "center isdigit isdecimal isnumeric isalpha isalnum isspace islower isupper isascii"
)
_OF_DATES = _names("isoformat strftime weekday isoweekday replace")
_OF_SETS = _names("union intersection difference symmetric_difference issubset issuperset isdisjoint")
_BY_TYPE: tuple[tuple[type, frozenset[str]], ...] = (
    (str, OF_TEXT),
    (list, _names("append extend insert pop remove clear sort reverse index count copy")),
    (Counter, _names("most_common total")),
    (dict, _names("get items keys values setdefault update pop clear copy model_dump model_dump_json")),
    (set, _OF_SETS | _names("add discard remove update clear copy")),
    (tuple, _names("index count")),
    (operations.VIEWS[0], _names("isdisjoint")),
    (patterns.Pattern, frozenset(patterns.APPLICATIONS)),
    (patterns.Match, frozenset(patterns.OF_A_MATCH)),
    (float, _names("is_integer")),
    (datetime, _names("date timestamp astimezone")),
    (date, _OF_DATES),
    (timedelta, _names("total_seconds")),
    (Decimal, _names("quantize normalize is_zero")),
)
METHODS = frozenset().union(*(names for _, names in _BY_TYPE))
CHANGE_IN_PLACE = _names("append extend insert pop remove clear sort reverse setdefault update add discard")
MAKE_A_CONTAINER = _names(
    "copy split rsplit splitlines findall groupdict most_common union intersection difference symmetric_difference"
)
_PADDING = ("zfill", "ljust", "rjust", "center")


def require_method(owner: Any, name: str) -> None:
    if any(isinstance(owner, kind) and name in names for kind, names in _BY_TYPE):
        return
    if hasattr(owner, name) or type(owner) in (Caught, stored.Opaque):
        raise Unsupported(f"a plan cannot call {name}() on a value of the type {type(owner).__name__}")
    raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")


def call_method(work: Work, owner: Any, name: str, given: list[Any], named: dict[str, Any]) -> Any:
    work.spend(1)
    if isinstance(owner, str):
        return _of_text(work, owner, name, given, named)
    if isinstance(owner, patterns.Pattern):
        return patterns.apply(name, work, owner, *given, **named)
    if name in ("model_dump", "model_dump_json"):
        return _of_a_record(work, owner, name, given, named)
    if isinstance(owner, date):
        _require_no_local_time(owner, name, given, named)
    if name == "strftime" and len(forms := [*given, *named.values()]) == 1 and isinstance(forms[0], str):
        return operations.formatted(work, owner, forms[0]) if forms[0] else ""
    if isinstance(owner, operations.CONTAINERS):
        given = _paid_for(work, owner, name, given)
    if name == "sort":
        named = named | {"key": key_of(work, named.get("key"))}
    return getattr(owner, name)(*given, **named)


def _paid_for(work: Work, owner: Any, name: str, given: list[Any]) -> list[Any]:
    if name in ("index", "count", "remove") and given:
        operations.pay_for_search(work, owner, given[0])
    elif name == "extend":
        return [operations.to_add(work, items) for items in given]
    elif name == "update" and isinstance(owner, dict):
        read = counted_items if isinstance(owner, Counter) else pairs_of
        return [read(work, source) for source in given]
    elif name in _OF_SETS or name == "update":
        work.spend(0 if name == "update" else len(owner) // 10)
        return [(weigh(work, it) for it in operations.to_add(work, items)) for items in given]
    elif not isinstance(owner, list) and given:
        weigh(work, given[0])
    if name in ("sort", "most_common", "total"):
        work.spend(len(owner))
        weigh(work, owner if name != "sort" else None)
    elif name in ("copy", "reverse", "insert") or (name == "pop" and type(owner) is list and given):
        work.spend(len(owner) // (10 if name == "copy" else 1000))
    return given


def _of_text(work: Work, text: str, name: str, given: list[Any], named: dict[str, Any]) -> Any:
    size = len(text)
    if name == "format":
        work.spend(size // CHARACTERS_FOR_ONE)
        return operations.Formatter(work).vformat(text, given, named)
    if name == "join" and len(given) == 1:
        if not isinstance(given[0], (str, Iterator, range, *operations.CONTAINERS)):
            raise TypeError("can only join an iterable")
        given = [list(iterate(work, given[0]))]
        size = size * len(given[0]) + sum(len(part) for part in given[0] if isinstance(part, str))
    elif name == "replace" and len(given) > 1 and isinstance(given[0], str) and isinstance(given[1], str):
        size += text.count(given[0]) * len(given[1])
    elif name in _PADDING and given and isinstance(given[0], int):
        size += max(given[0], 0)
    elif "split" in name:
        size *= 5
    elif name in ("startswith", "endswith"):
        size = 0
        weigh(work, given)
    elif given and isinstance(given[0], str) and name.startswith(("r", "strip", "lstrip")):  # each may be quadratic
        size += size * len(given[0]) // 100
    work.spend(size // CHARACTERS_FOR_ONE)
    return getattr(text, name)(*given, **named)


def _of_a_record(work: Work, record: Any, name: str, given: list[Any], named: dict[str, Any]) -> Any:
    if given or named not in ({}, {"mode": "json"}):
        raise Unsupported(f'{name}() takes no option but mode="json" in a plan')
    if name == "model_dump" and not named:
        return record
    form = stored.for_a_tool(work, record)
    return form if name == "model_dump" else json.dumps(form, ensure_ascii=False, separators=(",", ":"))


def _require_no_local_time(moment: date, name: str, given: list[Any], named: dict[str, Any]) -> None:
    is_naive = getattr(moment, "tzinfo", None) is None
    zones = [*given, *named.values()]
    if (name in ("timestamp", "astimezone") and is_naive) or (name == "astimezone" and not any(zones)):
        raise Unsupported(f"{name}() would depend on the machine's time zone; give the time a zone, such as UTC")

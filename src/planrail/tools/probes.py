"""Functions that look at the world for the runtime: a resource's version, and whether a fact holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planrail.errors import InputError
from planrail.plans.facts import Atom, parse_fact


@dataclass(frozen=True)
class Resource:
    scheme: str
    function: Callable[[str], Any]

    def __call__(self, name: str) -> Any:
        return self.function(name)


@dataclass(frozen=True)
class Probe:
    pattern: Atom
    function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def resource(scheme: str) -> Callable[[Callable[[str], Any]], Resource]:
    """Give versions to `scheme:name` resources: the function maps a name to a value that changes when it does."""
    if not isinstance(scheme, str) or not re.fullmatch(r"[A-Za-z][\w+.-]*", scheme):
        raise InputError("@resource needs the name of a scheme.", 'Write @resource("table").')
    return lambda function: Resource(scheme, function)


def probe(fact: str) -> Callable[[Callable[..., Any]], Probe]:
    """Let the runtime ask whether a fact such as `locked({service})` holds. The function gets each term as text."""
    parsed = parse_fact(fact) if isinstance(fact, str) else None
    if not parsed or not parsed.holds or not all(re.fullmatch(r"\{\w+\}", term) for term in parsed.atom[1:]):
        raise InputError("@probe needs a fact whose terms are all parameters.", 'Write @probe("locked({service})").')
    return lambda function: Probe(parsed.atom, function)

"""Facts such as `on(a, b)` and `not locked({service})`, and names with {parameter} placeholders in them."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from planrail.errors import InputError
from planrail.plans.references import MissingValue, Path, Unknown, join
from planrail.text import shorten

# The predicate, then its terms. Only the check ever sees an unknown term.
Atom = tuple[Any, ...]

_FACT = re.compile(r"\s*(not\s+)?([^\s(),{}\"]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_TERM = re.compile(r'\s*("(?:[^"\\]|\\.)*"|(?:\$\{[^}]*\}|[^,()"])+)\s*(,|\Z)')
_PLAIN = re.compile(r'[^\s,()"](?:[^,()"\n]*[^\s,()"])?')
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_WIDE = str.maketrans("（），", "(),")


class Fact(NamedTuple):
    atom: Atom
    holds: bool = True

    def __str__(self) -> str:
        name, *terms = self.atom
        spelled = [
            json.dumps(term, ensure_ascii=False) if isinstance(term, str) and not _PLAIN.fullmatch(term) else str(term)
            for term in terms
        ]
        return ("" if self.holds else "not ") + (f"{name}({', '.join(spelled)})" if terms else name)

    def negated(self) -> "Fact":
        return Fact(self.atom, not self.holds)

    def with_terms(self, convert: Callable[[str], Any]) -> "Fact":
        return Fact((self.atom[0], *map(convert, self.atom[1:])), self.holds)

    def bind(self, arguments: Mapping[str, Any]) -> "Fact":
        return self.with_terms(lambda term: fill_placeholders(term, arguments))

    @property
    def is_known(self) -> bool:
        return Unknown not in map(type, self.atom)


@lru_cache(maxsize=4096)
def parse_fact(text: str) -> Fact:
    match = _FACT.fullmatch(text if "(" in text else text.translate(_WIDE))
    terms = _terms((match[3] or "").strip()) if match else None
    if not match or terms is None:
        raise InputError(
            f'"{shorten(text, 60)}" is not a fact.',
            'Write ready, deployed(api) or not locked(api), with "quotes" round a term that holds , ( or ).',
        )
    return Fact((match[2], *terms), not match[1])


def _terms(text: str) -> list[str] | None:
    terms = []
    position = 0
    while position < len(text):
        match = _TERM.match(text, position)
        if not match or not match[1].strip() or (match[2] and match.end() == len(text)):
            return None
        try:
            terms.append(json.loads(match[1]) if match[1][0] == '"' else match[1].strip())
        except ValueError:
            return None
        position = match.end()
    return terms


def placeholders(pattern: str) -> list[str]:
    """The parameters that a pattern names; {order.id} names `order`."""
    return [placeholder.split(".")[0] for placeholder in _PLACEHOLDER.findall(pattern)]


def fill_placeholders(pattern: str, arguments: Mapping[str, Any]) -> Any:
    """Returns the pattern as text, or an Unknown if one of its arguments is. An argument left out reads as null."""
    pieces: list[Any] = _PLACEHOLDER.split(pattern)
    if len(pieces) == 3 and type(text := arguments.get(pieces[1])) is str and "." not in pieces[1]:
        return pieces[0] + text + pieces[2]
    for index in range(1, len(pieces), 2):
        name, *fields = pieces[index].split(".")
        value = arguments.get(name)
        if type(value) is Unknown and fields:
            value = Unknown(f"{value.spelling[:-1]}.{'.'.join(fields)}}}")
        elif fields:
            try:
                value = Path(name, tuple(fields)).follow(value)
            except MissingValue:
                value = None
        pieces[index] = value
    return join(pieces)


def match_placeholders(pattern: Atom, atom: Atom) -> dict[str, Any] | None:
    """Returns the value of each placeholder that makes the pattern equal the atom, or None."""
    if pattern[0] != atom[0] or len(pattern) != len(atom):
        return None
    found: dict[str, Any] = {}
    for wanted, term in zip(pattern[1:], atom[1:], strict=True):
        pieces = _PLACEHOLDER.split(wanted)
        if pieces[0::2] == ["", ""]:
            bound = [term]
        elif match := re.fullmatch("(.+?)".join(map(re.escape, pieces[0::2])), str(term), re.DOTALL):
            bound = list(match.groups())
        else:
            return None
        for name, value in zip(pieces[1::2], bound, strict=True):
            if found.setdefault(name, value) != value:
                return None
    return found


def may_equal(first: Atom, second: Atom) -> bool:
    """Whether the two could turn out the same once their unknown terms have values."""
    return len(first) == len(second) and all(
        a == b or type(a) is Unknown or type(b) is Unknown for a, b in zip(first, second, strict=True)
    )


def net_effects(effects: list[Fact]) -> list[Fact]:
    """Drops each deletion of an atom that is also added, since effects delete first and then add."""
    added = {fact.atom for fact in effects if fact.holds}
    return [fact for fact in effects if fact.holds or fact.atom not in added]

"""Regular expressions. `re` reads each pattern, and `regex` applies it, since only that can be stopped."""

import math
import re
import time
import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from planrail.plans.cel.functions import MAX_WORK, TooMuchWork, Work
from planrail.plans.python.failures import Unsupported

FLAGS = {name: int(getattr(re, name)) for name in ("I", "IGNORECASE", "M", "MULTILINE", "S", "DOTALL", "X", "VERBOSE")}
FLAGS |= {"A": int(re.A), "ASCII": int(re.A)}
APPLICATIONS = ("search", "match", "fullmatch", "findall", "finditer", "split", "sub")
OF_A_MATCH = ("group", "groups", "groupdict", "start", "end", "span")
_SECONDS = 3.0  # count as all the work that an expression may do
_NOTICEABLE = 0.01
_MOST_CHARACTERS, _MOST_REPEATS = 2000, 20_000


@dataclass(frozen=True)
class Pattern:
    text: str
    flags: int


@dataclass(frozen=True, eq=False)
class Match:
    """Has what `re.Match` has, as plain data."""

    texts: list[str | None]
    spans: list[list[int]]
    names: dict[str, int]

    def _number(self, group: Any) -> int:
        number = self.names.get(group) if isinstance(group, str) else group
        if not (isinstance(number, int) and 0 <= number < len(self.texts)):
            raise IndexError("no such group")
        return number

    def __getitem__(self, group: Any) -> str | None:
        return self.texts[self._number(group)]

    def group(self, *groups: Any) -> Any:
        return tuple(map(self.__getitem__, groups)) if groups[1:] else self[groups[0] if groups else 0]

    def groups(self, default: Any = None) -> tuple[Any, ...]:
        return tuple(default if text is None else text for text in self.texts[1:])

    def groupdict(self, default: Any = None) -> dict[str, Any]:
        return {name: default if self[name] is None else self[name] for name in self.names}

    def span(self, group: Any = 0, /) -> tuple[int, ...]:
        return tuple(self.spans[self._number(group)])

    def start(self, group: Any = 0, /) -> int:
        return self.span(group)[0]

    def end(self, group: Any = 0, /) -> int:
        return self.span(group)[1]


def compiled(work: Work, pattern: Any, flags: Any = 0) -> Pattern:
    if isinstance(pattern, Pattern) and not flags:
        return pattern
    if not (isinstance(pattern, str) and isinstance(flags, int)):
        raise TypeError("first argument must be string or compiled pattern")
    work.spend(5 + len(pattern) // 2)
    _engines(made := Pattern(str(pattern), flags))
    return made


@lru_cache(maxsize=128)
def _engines(pattern: Pattern) -> tuple[re.Pattern[str], Any]:
    import regex

    if len(pattern.text) > _MOST_CHARACTERS or _copies_in(pattern.text) > _MOST_REPEATS:
        raise TooMuchWork("a pattern is too long, or repeats too often")
    if pattern.flags & ~sum({*FLAGS.values()}) or re.search(r"\[:\^?\w+:]|\{[^{}]*[deis][^{}]*(?<!\\)}", pattern.text):
        raise Unsupported("a pattern has a flag, a [:class:] or letters in braces that a plan lacks; escape them")
    with warnings.catch_warnings(action="ignore"):
        own = re.compile(pattern.text, pattern.flags)
    flags = sum(int(getattr(regex, name)) for name in "IMSXA" if pattern.flags & FLAGS[name])
    return own, regex.compile(pattern.text, flags | regex.VERSION0)


def _copies_in(text: str) -> int:
    """At most. Compiling writes out what must repeat, and groups that repeat may be inside each other."""
    text = re.sub(r"\s", "", text)  # as a verbose pattern would
    counts = [int(number) + 1 for number in re.findall(r"(?<!\))\{(\d+)", text)]
    of_groups = [int(number or 1) + 1 for number in re.findall(r"\)(?:\+|\{(\d+))", text)]
    is_commented = "#" in text  # so a comment may stand between a group and its count
    others = [*counts, *[2] * text.count("+")] if is_commented else [max(counts, default=1)]
    return math.prod([*of_groups, *others])


def apply(name: str, work: Work, pattern: Any, /, *given: Any, flags: Any = 0, **named: Any) -> Any:
    """As the function of that name in `re`. Some take their flags by position too."""
    most = {"sub": 3, "split": 2}.get(name, 1)
    if len(given) == most + 1 and not isinstance(pattern, Pattern):
        given, flags = given[:-1], given[-1]
    if len(given) > most or named.keys() - {"count", "maxsplit"} or len(given) < 1 + (name == "sub"):
        raise Unsupported(f"{name}() takes its text by position in a plan, and no place to start or end")
    own, engine = _engines(compiled(work, pattern, flags))
    text = given[name == "sub"]
    if not isinstance(text, str):
        raise TypeError(f"expected string or bytes-like object, got '{type(text).__name__}'")
    work.spend(len(text) // 50 * (1 + own.groups))
    if name == "sub":
        own.sub(given[0], "")  # for its errors
    began = time.monotonic()
    try:
        limit = _SECONDS * max(work.left, 1) / MAX_WORK
        if name in ("sub", "findall", "finditer", "split"):
            matches = _all_matches(work, engine.finditer(text, timeout=limit), len(given[0]) if name == "sub" else 0)
            return matches if name == "finditer" else getattr(engine, name)(*given, **named, timeout=limit)
        return _as_data(getattr(engine, name)(text, timeout=limit))
    except TimeoutError:
        raise TooMuchWork("a pattern takes too long on this text") from None
    finally:
        if (took := time.monotonic() - began) > _NOTICEABLE:
            work.left -= int(took / _SECONDS * MAX_WORK)


def _all_matches(work: Work, found: Any, replacement: int) -> Any:
    matches = []
    for match in found:
        longest = max(end - start for start, end in match.regs)
        work.spend(2 + (len(match.regs) + replacement) * (1 + longest // 10) // 5)
        matches.append(_as_data(match))
    return iter(matches)


def _as_data(match: Any) -> Match | None:
    return match and Match([match[0], *match.groups()], [[*span] for span in match.regs], dict(match.re.groupindex))

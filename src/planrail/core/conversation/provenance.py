"""Where the values in a call's arguments have appeared before: in a result, in a message of the user's, or nowhere."""

import re
from collections.abc import Iterator
from typing import Any

from planrail import values
from planrail.core.state import Task

_WORD = re.compile(r"[^\W_]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_ZERO_FRACTION = re.compile(r"(?<![\d.])(\d+)\.0+\b(?!\.\d)|(?<![\d.])(\d+\.\d*[1-9])0+\b(?!\.\d)")


def leaves(value: Any) -> Iterator[str]:
    """The texts and numbers in a value. True, false and null are too common to have come from anywhere."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from leaves(part)
    elif value not in (None, "") and not isinstance(value, bool):
        yield values.as_text(value)


def _all_text(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value  # a mapping may be keyed by ids
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _all_text(part)
    else:
        yield from leaves(value)


def _normalised(text: str) -> str:
    """So that 1200.5 is found in "$1,200.50"."""
    return _ZERO_FRACTION.sub(r"\1\2", _THOUSANDS.sub("", text.casefold()))


def _text_of(heard: Task | str) -> str:
    return _normalised(heard if isinstance(heard, str) else "\n".join(_all_text(heard.result)))


class HeardIndex:
    """Finds a value in what the caller has been told. It is filled when asked, so most calls pay nothing for it."""

    def __init__(self, heard: list[Task | str]) -> None:
        self._heard = heard
        self._texts: list[str] = []
        self._results: dict[str, list[int]] = {}  # by word, places in `heard`
        self._messages: dict[str, list[int]] = {}

    def in_a_result(self, text: str) -> Task | None:
        """The latest."""
        found = self._find(self._results, text)
        return found if isinstance(found, Task) else None

    def is_in_a_message(self, text: str) -> bool:
        return self._find(self._messages, text) is not None

    def _find(self, index: dict[str, list[int]], text: str) -> Task | str | None:
        self._catch_up()
        wanted = _normalised(text.strip())
        if not (words := _WORD.findall(wanted)):
            return None
        for place in reversed(min((index.get(word, []) for word in words), key=len)):
            if _holds(self._texts[place], wanted):
                return self._heard[place]
        return None

    def _catch_up(self) -> None:
        for place in range(len(self._texts), len(self._heard)):
            index = self._messages if isinstance(self._heard[place], str) else self._results
            self._texts.append(_text_of(self._heard[place]))
            for word in set(_WORD.findall(self._texts[place])):
                index.setdefault(word, []).append(place)


_JOINED_BEFORE, _JOINED_AFTER = re.compile(r"[^\W_]$|\d\.$"), re.compile(r"[^\W_]|\.\d")


def _holds(text: str, wanted: str) -> bool:
    """As a whole word or number: 5 is not in 15, nor in 5.25."""
    at = text.find(wanted)
    while at >= 0:
        if not (
            _JOINED_BEFORE.search(text[max(at - 2, 0) : at].replace("\n", " "))
            or _JOINED_AFTER.match(text, at + len(wanted))
        ):
            return True
        at = text.find(wanted, at + 1)
    return False

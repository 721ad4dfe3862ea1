"""Small helpers for text that people read."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import islice

# Control characters, and the invisible ones that reorder or hide what an approver reads.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff\U000e0000-\U000e007f]"
)
LEVEL_STYLES = {
    "detail": "dim",
    "progress": "cyan",
    "notice": "bold",
    "success": "green",
    "warning": "yellow",
    "error": "red",
}
STATE_STYLES = {
    "succeeded": "green",
    "failed": "red",
    "unknown": "red",
    "waiting_human": "yellow",
    "running": "cyan",
    "executing": "cyan",
    "planning": "cyan",
}


def printable(text: str) -> str:
    """Puts the text on one line, with each control character spelled out as JSON would."""
    return _UNSAFE.sub(lambda match: json.dumps(match[0])[1:-1].replace("\x7f", "\\u007f"), text)


def shorten(text: str, width: int = 80) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def brief(value: object, width: int = 80) -> str:
    """Returns a value as JSON, cut to fit a message."""
    return shorten(json.dumps(_start_of(value, width), ensure_ascii=False, default=str), width)


def _start_of(value: object, width: int) -> object:
    """A value whose JSON starts with the same `width` characters, and is quick to write however large this one is."""
    if type(value) is str:
        return value[:width]
    if type(value) is list:
        return [_start_of(item, max(width - n - 1, 0)) for n, item in enumerate(value[:width])]
    if type(value) is dict:
        items = enumerate(islice(value.items(), width))
        return {key: _start_of(item, max(width - n - 1, 0)) for n, (key, item) in items}
    return value


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1, cutoff=likeness)
    return by_folded[matches[0]] if matches else None


def misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """Returns the known name that `name` is likely a typo of: close in spelling, or the same letters reordered."""
    choices = list(known)
    shuffled = (choice for choice in choices if sorted(choice) == sorted(name))
    return nearest(name, choices, 0.8) or next(shuffled, None)


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Returns a hint for a name that does not exist: the nearest one, or else the choices."""
    choices = list(known)
    if match := nearest(name, choices[:1000]):
        return f'Did you mean "{match}"?'
    return f"Choose from: {listed(choices)}. {otherwise}".strip() if choices else otherwise


def listed(names: Iterable[str], most: int = 12) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def call_text(tool: str, arguments: Mapping[str, object], most: int = 60) -> str:
    def shown(value: object) -> str:
        is_reference = isinstance(value, str) and re.fullmatch(r"\$\{[^{}]*\}", value)
        return shorten(str(value) if is_reference else json.dumps(_start_of(value, most), ensure_ascii=False), most)

    return f"{tool}({', '.join(f'{name}={shown(value)}' for name, value in arguments.items())})"


def width(text: str) -> int:
    """How many terminal cells the text takes."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)

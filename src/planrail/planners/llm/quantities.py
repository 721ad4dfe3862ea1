"""Finds the numbers and times in a goal that a model's reading of the goal left out."""

import re
from collections.abc import Iterator
from typing import Any

from planrail import values

_SECONDS = {"s": 1, "sec": 1, "秒": 1, "min": 60, "分": 60, "h": 3600, "hr": 3600, "hour": 3600, "小时": 3600}
_SECONDS |= {"second": 1, "minute": 60, "day": 86400, "天": 86400, "week": 604800, "周": 604800}
_UNITS = "|".join(sorted(_SECONDS, key=len, reverse=True))
_QUANTITY = re.compile(
    r"(?<![A-Za-z0-9_.-])(?:(?P<hours>\d{1,2})(?::(?P<minutes>\d\d)|(?= ?[ap]m\b)) ?(?P<half>[ap]m\b)?"
    rf"|(?P<number>\d+(?:,\d{{3}})*(?:\.\d+)?)(?:[ -]?(?P<unit>{_UNITS})s?(?![a-z]))?)",
    re.IGNORECASE,
)


def _quantities(text: str) -> Iterator[tuple[str, float, int | None]]:
    """Yields each quantity as written, its number, and the seconds in its unit if it is a time."""
    for found in _QUANTITY.finditer(text):
        if found["hours"]:
            half = (found["half"] or "").lower()
            hours = int(found["hours"])
            if half:
                hours = hours % 12 + (12 if half == "pm" else 0)
            yield found[0].strip(), hours * 60 + int(found["minutes"] or 0), 60
        else:
            yield found[0], float(found["number"].replace(",", "")), _SECONDS.get((found["unit"] or "").lower())


def unused_quantities(words: str, formal: Any) -> list[str]:
    """Lists the numbers in the user's words that `formal` lacks. Its times must all be in one unit."""
    written = {float(number) for number in re.findall(r"\d+(?:\.\d+)?", values.dumps(formal))}
    written |= {number for _, number, unit in _quantities(values.dumps(formal)) if unit}
    stated = list(_quantities(words))
    lacking = [
        [text for text, number, unit in stated if (number * unit / base if unit else number) not in written]
        for base in sorted(set(_SECONDS.values()))
    ]
    fewest = min(lacking, key=len)
    return list(dict.fromkeys(fewest))

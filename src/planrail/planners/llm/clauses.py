"""Splits a goal, in English or Chinese, into the separate things that it seems to ask for."""

import re

_BREAKS = re.compile(
    r"[.?!]\s+|[;\n。；？]|\b(?:and|then|also|after that|finally)\b|然后|并且|之后|最后|同时", re.IGNORECASE
)


def clauses(goal: str) -> list[str]:
    return [part.strip(" ,.") for part in _BREAKS.split(goal) if re.search(r"\w", part)]

"""What every solver shares: the four things that it can conclude, and the time that it may have."""

from typing import Literal

from planrail.errors import InputError

# `unknown`: time or memory ran out, which proves nothing.
Status = Literal["optimal", "feasible", "unsolvable", "unknown"]
DEFAULT_SECONDS = 30.0


def checked_seconds(seconds: float) -> float:
    if not 0 < seconds <= 10**6:
        raise InputError(f"A solver cannot have {seconds} seconds.", "Give a number above 0, up to a million.")
    return seconds

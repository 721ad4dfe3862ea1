"""What every solver shares: the four things that it can conclude, and how it asks for a missing library."""

from importlib import import_module
from typing import Any, Literal

from planrail.errors import InputError

# `unknown`: time or memory ran out, which proves nothing.
Status = Literal["optimal", "feasible", "unsolvable", "unknown"]
DEFAULT_SECONDS = 30.0


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        hint = f'Install Planrail with its extra: pip install ".[{extra}]"'
        raise InputError(f"That needs {error.name or module}, which is not installed.", hint) from None


def checked_seconds(seconds: float) -> float:
    if not 0 < seconds <= 10**6:
        raise InputError(f"A solver cannot have {seconds} seconds.", "Give a number above 0, up to a million.")
    return seconds

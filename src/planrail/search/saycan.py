"""SayCan (Ahn and others, 2022): take the option with the highest usefulness times feasibility."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from planrail.errors import InputError
from planrail.search.explorer import maybe_await
from planrail.text import brief

T = TypeVar("T")


async def say_can(options: Iterable[T], say: Callable[[T], Any], can: Callable[[T], Any]) -> list[tuple[float, T]]:
    """Ranks the options that score above 0. Both functions give 0 to 1, and `say` is not called where `can` is 0."""
    scored = []
    for option in options:
        feasibility = _share(await maybe_await(can(option)))
        usefulness = _share(await maybe_await(say(option))) if feasibility else 0
        if usefulness:
            scored.append((usefulness * feasibility, option))
    return sorted(scored, key=lambda entry: -entry[0])


def _share(value: Any) -> float:
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise InputError(f"A usefulness or a feasibility cannot be {brief(value)}.", "Return a number from 0 to 1.")
    return float(value)

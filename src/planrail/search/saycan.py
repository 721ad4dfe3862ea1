"""SayCan (Ahn and others, 2022): take the option with the highest usefulness times feasibility."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from planrail.errors import InputError
from planrail.search.explorer import settled
from planrail.text import brief

T = TypeVar("T")


async def say_can(options: Iterable[T], say: Callable[[T], Any], can: Callable[[T], Any]) -> list[tuple[float, T]]:
    """The options that score above 0, the best first. Both functions give 0 to 1; `say` is spared where `can` is 0."""
    scored = []
    for option in options:
        if (feasibility := _share(await settled(can(option)))) and (usefulness := _share(await settled(say(option)))):
            scored.append((usefulness * feasibility, option))
    return sorted(scored, key=lambda entry: -entry[0])


def _share(value: Any) -> float:
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise InputError(f"A usefulness or a feasibility cannot be {brief(value)}.", "Return a number from 0 to 1.")
    return float(value)

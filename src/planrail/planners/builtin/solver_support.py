"""What the solver planners share. A solver proves its answer to a problem, not that the problem is the user's."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from planrail import values
from planrail.core.planner_api import OutOfBudget, PlannerContext
from planrail.errors import ModelError
from planrail.models.base import Message
from planrail.planners.deps import PlannerDeps
from planrail.planners.llm import prompts

T = TypeVar("T")

_SECONDS = {"s": 1, "sec": 1, "秒": 1, "min": 60, "分": 60, "h": 3600, "hr": 3600, "hour": 3600, "小时": 3600}
_SECONDS |= {"second": 1, "minute": 60, "day": 86400, "天": 86400, "week": 604800, "周": 604800}
_UNITS = "|".join(sorted(_SECONDS, key=len, reverse=True))
_QUANTITY = re.compile(
    r"(?<![A-Za-z0-9_.-])(?:(?P<hours>\d{1,2})(?::(?P<minutes>\d\d)|(?= ?[ap]m\b)) ?(?P<half>[ap]m\b)?"
    rf"|(?P<number>\d+(?:,\d{{3}})*(?:\.\d+)?)(?:[ -]?(?P<unit>{_UNITS})s?(?![a-z]))?)",
    re.IGNORECASE,
)


def _quantities(text: str) -> Iterator[tuple[str, float, int | None]]:
    """Each as written, its number, and the seconds in its unit if it is a time."""
    for found in _QUANTITY.finditer(text):
        if found["hours"]:
            half, hours = (found["half"] or "").lower(), int(found["hours"])
            hours = hours % 12 + 12 * (half == "pm") if half else hours
            yield found[0].strip(), hours * 60 + int(found["minutes"] or 0), 60
        else:
            yield found[0], float(found["number"].replace(",", "")), _SECONDS.get((found["unit"] or "").lower())


def unused_quantities(words: str, formal: Any) -> list[str]:
    """Numbers in the user's words that the formal problem lacks. Its times must all be in some one unit."""
    written = {float(number) for number in re.findall(r"\d+(?:\.\d+)?", values.dumps(formal))}
    written |= {number for _, number, unit in _quantities(values.dumps(formal)) if unit}
    said = list(_quantities(words))
    lacking = [
        [text for text, number, unit in said if (number * unit / base if unit else number) not in written]
        for base in sorted(set(_SECONDS.values()))
    ]
    fewest = min(lacking, key=len)
    return list(dict.fromkeys(fewest))


def confirmation(reading: list[str], doubts: list[str], notes: dict[str, Any]) -> dict[str, Any]:
    said = f"The model read the goal as: {'; '.join(reading)}. {' '.join(doubts)}".strip()
    reason = f"{said} Approve if that is what you asked, or reject to stop."
    return {"decision": "request_human", "reason": reason, "notes": {**notes, "asked": True}}


def doubts_about(unused: list[str]) -> list[str]:
    return [f"It does not use {', '.join(unused)}, or not in the same unit as the rest."] * bool(unused)


async def explanation(deps: PlannerDeps, context: PlannerContext, outcome: list[str]) -> str | None:
    """In the model's words, which nothing checks. The work is done by now, so it is never a reason to fail."""
    if not (deps.settings.explain and deps.models):
        return None
    system = "A solver has dealt with the user's goal. Tell the user the outcome in a few sentences. Add nothing to it."
    request = f"{prompts.aim(context)}\nThe outcome:\n" + "\n".join(outcome[:100])
    try:
        reply = await deps.ask(context, "execution", [Message("system", system), Message("user", request)], None)
    except (ModelError, OutOfBudget):
        return None
    return None if reply.cut_off else prompts.summary(reply.text, 4000)


def seconds_for(deps: PlannerDeps, context: PlannerContext) -> float:
    return max(min(deps.settings.solver_seconds, context.remaining.get("max_seconds", 10**6)), 0.001)


async def in_a_thread(work: Callable[[], T]) -> T:
    """A daemon, so that Ctrl-C need not wait for a solver's time to run out."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="planrail-solver", daemon=True).start()
    return await asyncio.wrap_future(future)

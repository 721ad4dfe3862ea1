"""Asks the rules' `check` functions about a call."""

from collections.abc import Callable
from functools import partial
from typing import Any

from planrail import values
from planrail.core.commands import Question
from planrail.runtime.local import threads
from planrail.runtime.local.probes import World
from planrail.text import brief, printable, shorten
from planrail.tools.context import StepContext

TIMEOUT = 30.0


async def answers(world: World, question: Question, context: StepContext) -> dict[str, Any] | None:
    return {
        str(number): await _answer(world, partial(world.check, number, name), question, context)
        for number, name in question.checks.items()
    } or None


async def _answer(world: World, find: Callable[[], Any], question: Question, context: StepContext) -> dict[str, str]:
    try:
        answer = await threads.call(lambda: find()(values.copy(question.arguments), context), TIMEOUT)
    except Exception as error:
        return {"error": world.redacted_error(error).rstrip(".")}
    if answer is None or answer is False:
        return {}
    if answer is True or (isinstance(answer, str) and answer):
        return {"reason": "" if answer is True else shorten(printable(world.secrets.scrub(answer)), 1000)}
    return {"error": f"it returned {world.secrets.scrub(brief(answer, 40))}, not a reason or None"}

"""Asks a tool's `describe` function for the sentence that an approver is shown."""

import logging

from planrail.core.commands import Question
from planrail.runtime.local import threads
from planrail.runtime.local.probes import World
from planrail.text import printable
from planrail.tools.context import StepContext
from planrail.tools.summaries import as_summary

TIMEOUT = 30.0

logger = logging.getLogger("planrail")


async def summary(world: World, question: Question, context: StepContext) -> str | None:
    """An approver is shown the arguments anyway, so a `describe` that fails holds nothing up."""
    try:
        tool = world.catalog[question.tool]
        if tool._describe is None:
            return None
        function = tool._describe.bind(tool._arguments(question.arguments, resolved=True), context)
        said = await threads.call(function, TIMEOUT)
        return as_summary(world.secrets.scrub(str(said))) if said else None
    except Exception as error:
        logger.warning(printable(f"The describe of {question.tool} failed: {world.redacted_error(error)}"))
        return None

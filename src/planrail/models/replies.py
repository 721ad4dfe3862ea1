"""Finds the JSON in a model's reply. It never mends one: a cut-off `"amount": 10` may have been going to be 1000."""

import json
import re
from collections.abc import Callable
from typing import Any

from planrail import values
from planrail.errors import InputError
from planrail.models.base import Reply

MAX_REPLY_CHARACTERS = 4_000_000

_REASONING = r"(think|thinking|reasoning|thought)"
_LANDMARK = re.compile(rf'<{_REASONING}>|</{_REASONING}>|\[\s*(?=\{{)|\{{\s*(?=["}}])', re.IGNORECASE)


class UnreadableReply(ValueError):
    """The message says why, in words fit to send back to the model."""


def extract(reply: Reply, is_answer: Callable[[Any], bool]) -> Any:
    """The one JSON value that `is_answer` accepts, from among fences, prose and reasoning blocks."""
    if reply.cut_off:
        raise UnreadableReply("The reply was cut off at the model's length limit, so none of it is used.")
    if len(reply.text) > MAX_REPLY_CHARACTERS:
        raise UnreadableReply(f"The reply is longer than {MAX_REPLY_CHARACTERS:,} characters.")
    answers = {values.digest(value): value for value in _top_level_values(reply.text) if is_answer(value)}
    if len(answers) > 1:
        raise UnreadableReply(f"The reply holds {len(answers)} different answers, and must hold one.")
    if not answers:
        raise UnreadableReply("The reply holds no JSON object of the form asked for.")
    return next(iter(answers.values()))


def _top_level_values(text: str) -> list[Any]:
    """Values are skipped whole, so a tag or a fence inside a JSON string is left alone."""
    found: list[Any] = []
    position, fault = 0, None
    while mark := _LANDMARK.search(text, position):
        if mark[1]:
            closing = re.compile(f"</{mark[1]}>", re.IGNORECASE).search(text, mark.end())
            if closing is None:
                raise UnreadableReply("The reply ends inside its reasoning.")
            position = closing.end()
        elif mark[2]:  # some chat templates put the opening tag in the prompt
            found, fault, position = [], None, mark.end()
        elif fault:
            position = mark.end()  # what follows broken JSON is part of it, not an answer of its own
        else:
            try:
                position = json.JSONDecoder().raw_decode(text, mark.start())[1]
                found.append(values.to_json(values.loads(text[mark.start() : position]), "The reply"))
            except (ValueError, RecursionError) as error:
                position, fault = mark.end(), error.message if isinstance(error, InputError) else str(error)
    if fault:
        raise UnreadableReply(f"The reply is not valid JSON, or is incomplete: {fault}.")
    return found

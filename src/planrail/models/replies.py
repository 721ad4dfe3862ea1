"""Finds the JSON in a model's reply, and never repairs it: a cut-off `"amount": 10` may have been meant as 1000."""

import re
from collections.abc import Callable
from typing import Any

from planrail import values
from planrail.errors import InputError
from planrail.models.base import Reply

MAX_REPLY_CHARACTERS = 4_000_000

_REASONING = r"(think|thinking|reasoning|thought)"
# Objects with bare or single-quoted keys count too, so that nothing inside one is taken for the answer.
_OBJECT = r"""\{\s*+(?=["'}]|/[/*]|\w++\s*+:)"""
_LANDMARK = re.compile(rf"<{_REASONING}>|</{_REASONING}>|\[\s*+(?={_OBJECT})|{_OBJECT}", re.IGNORECASE)
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_BRACKET = re.compile(rf"{_STRING}|([\[{{])|([\]}}])")
_KEY = re.compile(r"""\b(\w++)["']?\s*+:""")
_PLACEHOLDER = re.compile(r"[\[{:]\s*+(\.\.\.|…|<)")


class UnreadableReply(ValueError):
    """The reply holds no usable answer. The message says why, in words fit to send back to the model."""


def is_no_arguments(written: object) -> bool:
    """Whether it is text that a model writes in place of {} for a call with no arguments."""
    return isinstance(written, str) and written.strip() in ("", "null")


def extract(reply: Reply, is_answer: Callable[[Any], bool]) -> Any:
    """Returns the one JSON value that `is_answer` accepts, from among fences, prose and reasoning blocks."""
    answers = {values.digest(value): value for value in extract_all(reply, is_answer)}
    if len(answers) > 1:
        raise UnreadableReply(f"The reply holds {len(answers)} different answers, and must hold one.")
    if not answers:
        raise UnreadableReply("The reply holds no JSON object of the form asked for.")
    return next(iter(answers.values()))


def extract_all(reply: Reply, is_answer: Callable[[Any], bool]) -> list[Any]:
    if reply.cut_off:
        raise UnreadableReply("The reply was cut off by the model's length limit or filter, so none of it is used.")
    if len(reply.text) > MAX_REPLY_CHARACTERS:
        raise UnreadableReply(f"The reply is longer than {MAX_REPLY_CHARACTERS:,} characters.")
    return _answers(reply.text, is_answer)


def _answers(text: str, is_answer: Callable[[Any], bool]) -> list[Any]:
    """Finds every answer in the text. Values are skipped whole, so a tag or a fence in a JSON string is ignored."""
    found: list[Any] = []
    position = 0
    fault = None
    lesser_fault = None
    while mark := _LANDMARK.search(text, position):
        if mark[1]:
            closing = re.compile(f"</{mark[1]}>", re.IGNORECASE).search(text, mark.end())
            if closing is None:
                raise UnreadableReply("The reply ends inside its reasoning.")
            position = closing.end()
        elif mark[2]:  # some chat templates put the opening tag in the prompt
            found = []
            fault = None
            lesser_fault = None
            position = mark.end()
        elif fault:
            position = mark.end()  # what follows broken JSON is part of it, not an answer of its own
        else:
            end = _end_of_value(text, mark.start())
            span = text[mark.start() : end]
            try:
                value = values.to_json(values.loads(span), "The reply")
                if is_answer(value):
                    found.append(value)
            except ValueError as error:
                lesser_fault = error.message.rstrip(".") if isinstance(error, InputError) else str(error)
                if end is None or not _is_prose(span, is_answer):
                    fault = lesser_fault
                    end = None
            position = end or mark.end()
    if fault or (lesser_fault and not found):
        raise UnreadableReply(f"The reply is not valid JSON, or is incomplete: {fault or lesser_fault}.")
    return found


def _end_of_value(text: str, start: int) -> int | None:
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += bool(token[1]) - bool(token[2])
        if depth == 0:
            return token.end()
    return None


def _is_prose(span: str, is_answer: Callable[[Any], bool]) -> bool:
    """Whether braces cannot be a broken answer: they are a sketch such as {"steps": [...]}, or lack its keys."""
    is_sketch = bool(_PLACEHOLDER.search(re.sub(_STRING, '""', span))) and "\n" not in span
    return is_sketch or not is_answer(dict.fromkeys(_KEY.findall(span)))

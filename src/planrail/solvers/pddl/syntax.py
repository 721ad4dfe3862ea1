"""PDDL's brackets and words, each with its place in the file."""

import math
import re

from planrail.errors import InputError
from planrail.solvers.outcome import until
from planrail.text import shorten

_TOKEN = re.compile(r";[^\n]*|\n|[()]|[^\s();][^\s();?]*")  # a ? starts a new word
_DEEPEST = 100


class Word(str):
    place: str


class Form(list["Word | Form"]):
    place: str

    @property
    def head(self) -> str:
        return self[0] if self and isinstance(self[0], Word) else ""


def fault(part: Word | Form, problem: str, hint: str) -> InputError:
    return InputError(f"{part.place}: {problem}", hint)


def word(part: Word | Form, wanted: str) -> Word:
    if isinstance(part, Form):
        raise fault(part, f"Expected {wanted}, not a bracket.", "Check the brackets round it.")
    return part


def form(part: Word | Form, wanted: str) -> Form:
    if isinstance(part, Word):
        raise fault(part, f'Expected {wanted}, not "{shorten(part, 40)}".', "Put it in brackets.")
    return part


def parse(text: str, name: str, deadline: float = math.inf) -> Form:
    """Reads all the forms in the text, in lower case."""
    line = 1
    line_start = 0
    whole = Form()
    whole.place = f"{name}:1:1"
    open_forms = [whole]
    for match in until(deadline, _TOKEN.finditer(text)):
        if match[0] == "\n":
            line = line + 1
            line_start = match.end()
        elif match[0][0] != ";":
            part = Form() if match[0] == "(" else Word(match[0].lower())
            part.place = f"{name}:{line}:{match.start() - line_start + 1}"
            if part == ")" and len(open_forms) == 1:
                raise fault(part, "This ) closes nothing.", "Remove it, or look for one too many above.")
            if part == ")":
                open_forms.pop()
                continue
            open_forms[-1].append(part)
            if isinstance(part, Form):
                open_forms.append(part)
            if len(open_forms) > _DEEPEST:
                raise fault(part, f"Brackets nest more than {_DEEPEST} deep.", "Flatten them.")
    if len(open_forms) > 1:
        raise fault(_likeliest_unclosed(open_forms[-1]), "This ( is never closed.", "Add a ) where it should end.")
    return whole


def _likeliest_unclosed(outer: Form) -> Form:
    """Finds the form that most likely lacks its ): a section that has swallowed the next."""
    for inner in outer:
        if isinstance(inner, Form) and any(isinstance(part, Form) and part.head.startswith(":") for part in inner):
            return inner
    return outer

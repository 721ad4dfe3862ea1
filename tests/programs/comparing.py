"""Holds a program's plan to what CPython does with the program."""

import re
from collections import Counter
from typing import NamedTuple

from planrail import InputError, Plan
from programs.drawing import INPUTS
from programs.running import TooLarge, as_a_plan, in_cpython
from programs.tools import CATALOG


class Verdict(NamedTuple):
    kind: str  # returned, raised, refused, too large or disagreed
    reason: str = ""
    detail: str = ""


def compare(text, inputs=INPUTS, seed=0):
    try:
        expected = in_cpython(text, inputs)
    except TooLarge:
        return Verdict("too large")
    try:
        plan = Plan.from_python(text, CATALOG)
    except InputError as error:
        problem = re.sub(r'"[^"]*"( and "[^"]*")*|line \d+', "…", error._about.get("problem", str(error)))
        return Verdict("refused", problem, str(error))
    found = as_a_plan(plan, inputs, seed)
    if found.refusal and not (found.reads or found.writes):
        return Verdict("refused", found.refusal, found.detail)
    if difference := _difference(expected, found):
        return Verdict("disagreed", difference, f"CPython: {expected}\nThe plan: {found}")
    return Verdict("raised", expected.raised[0]) if expected.result is None else Verdict("returned")


def _difference(expected, found):
    if (expected.result is None) != (found.result is None):
        return "only the plan fails" if found.result is None else "only CPython fails"
    if expected.writes != found.writes:
        return "the writes"
    if expected.result != found.result:
        return "the result"
    if expected.result is not None:
        return "the reads" if Counter(expected.reads) != Counter(found.reads) else None
    # Inside a comprehension, versions of Python differ on which of the two an unbound variable raises.
    raised = [*found.raised, *(["NameError"] if "UnboundLocalError" in found.raised else [])]
    return None if expected.raised[0] in raised or found.was_cut_short else "the exception"

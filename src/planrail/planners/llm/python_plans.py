"""Plans that a model writes in Python: what it is taught, and how its source is found and compiled."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from planrail import values
from planrail.core.planner_api import PlannerContext
from planrail.errors import InputError
from planrail.models.base import Reply
from planrail.models.replies import MAX_REPLY_CHARACTERS, UnreadableReply
from planrail.plans.references import MissingValue
from planrail.plans.rewrite import with_inputs
from planrail.text import listed
from planrail.tools.spec import ToolSpec

_GUIDE = """\
- The function is compiled to a plan, and checked whole before any call is made. Call tools by keyword. Read a \
result's fields as attributes, and pass a record as a dict.
- It can have assignment, if, for, while, try/except, comprehensions, f-strings, helper functions, and the usual \
built-ins and methods of str, list and dict. Import nothing but datetime, math, statistics, json, re, decimal and \
collections. There is no open, with, match or recursion, and you do not see what it prints.
- Results are plain JSON, so a time is text: use datetime.fromisoformat(), and datetime.now(UTC) for the present. \
Format a record's fields, never a whole record.
- A call that fails, or that a person rejects, raises an exception that `except Exception` catches. A denial by policy \
stops the plan.
- Return only what the user needs, such as a count or a few fields, and not whole results.
- A loop's risky calls are approved as one batch if their arguments depend only on the loop's item. So read and \
filter first, and then loop over the list."""
_IN_A_RUN = """
- ask(prompt) gives the text of a model that has no tools and sees only the prompt, and ask(prompt, returns=bool) \
another type. To keep one batch, make its answers in a comprehension first, and loop over zip(items, answers).
- wait(seconds=30) waits. wait(event="name", timeout=600) gives an event's data: name only one that the user \
has named."""

_REASONING = re.compile(r"\A.*?^[^\n\"'#]*?</(think|thinking|reasoning|thought)>", re.I | re.S | re.M)
_IN_REASONING = re.compile(r"\s*<(think|thinking|reasoning|thought)>", re.I)
_FENCE = re.compile(r"^(`{3,})[^\n`]*\n(.*?)(?:^\1[ \t\r]*$|(\Z))", re.S | re.M)
_DEFINITION = re.compile(r"^(async )?def \w+\(", re.M)
_START = re.compile(r"^((async )?def \w+\(|import \w|from [\w.]+ import |@\w|class \w+[(:]|\w+(: [^=\n]+)? = )", re.M)


def guide(*, in_a_run: bool, saved: Sequence[str]) -> str:
    """`saved` describes the plans that the source may name."""
    plans = f'\n- run_plan("name", input=value) runs a saved plan, and gives its output. There are: {"; ".join(saved)}'
    return _GUIDE + (_IN_A_RUN + plans * bool(saved) if in_a_run else "")


def source_in(reply: Reply) -> tuple[str | None, str]:
    """The source that a reply holds, fenced or bare, and the rest of its text. Raises UnreadableReply."""
    text = reply.text
    if reply.cut_off or len(text) > MAX_REPLY_CHARACTERS or not re.search(r"def \w+\(", text):
        return None, text
    if opening := _IN_REASONING.match(text):
        text = "".join(re.split(f"(?i)</{opening[1]}>", text, maxsplit=1)[1:])
    elif reasoning := _REASONING.match(text):  # some chat templates put the opening tag in the prompt
        text = text[reasoning.end() :]
    text = text.lstrip()
    fenced = [found for found in _FENCE.finditer(text) if _DEFINITION.search(found[2])]
    if any(found[3] is not None for found in fenced):
        raise UnreadableReply("The reply's block of code is not closed, so none of it is used.")
    if len(sources := {found[2] for found in fenced}) > 1:
        raise UnreadableReply(f"The reply holds {len(sources)} different blocks of code, and must hold one.")
    if fenced:
        return fenced[0][2], _FENCE.sub(lambda found: "" if found[2] in sources else found[0], text)
    start = _START.search(text) if _DEFINITION.search(text) else None
    return (text[start.start() :], text[: start.start()]) if start else (None, reply.text)


def tools_named_in(context: PlannerContext, source: str) -> list[ToolSpec]:
    """Those that a source seems to call, though it may not even parse."""
    from planrail.compiler.callable_tools import dotted_name

    called = set(re.findall(r"(?<![\w.])([\w.]++)\(", re.sub("#.*", "", source)))
    return [spec for spec in context.tools if dotted_name(spec.name) in called]


def compiled(
    context: PlannerContext,
    source: str,
    *,
    taken: Collection[str],
    previous: Mapping[str, Any] | None = None,
    with_last_step: bool = False,
) -> dict[str, Any]:
    """Raises UnreadableReply. A model's source can reach no file and no module."""
    from planrail.compiler.callable_tools import CallableTools
    from planrail.compiler.loading import compile_text

    try:
        plan = compile_text(
            source, CallableTools(context.tools), previous=previous, taken=taken, with_last_step=with_last_step
        )
        plan = values.to_json(plan, "The plan")
    except InputError as error:
        raise UnreadableReply(f"The code was not compiled. {error}") from None
    others = {name: schema for name, schema in plan.pop("inputs", {}).items() if name not in context.inputs}
    if missing := [name for name, schema in others.items() if "default" not in schema]:
        known = f"Its inputs are {listed(context.inputs)}" if context.inputs else "It has none"
        raise UnreadableReply(f'The parameter "{missing[0]}" is not an input of the run. {known}. Write the value in.')
    try:
        return with_inputs(plan, {name: it["default"] for name, it in others.items()}) if others else dict(plan)
    except MissingValue as error:
        raise UnreadableReply(f"A parameter's default does not fit its use: {error}.") from None

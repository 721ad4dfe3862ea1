"""The calls that a plan writes down, read without the check, so that no fault can hide another."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from planrail import values
from planrail.plans import references
from planrail.plans.definitions import ASK, body_of, walk
from planrail.plans.document import Step
from planrail.plans.references import Reference, Unknown

MAX_READ = 1000  # steps, with literal lists written out
_NAMED = re.compile(r"""\$\{\s*(?!py:)([\w-]+)|\b(?:steps|states)(?:\.(\w+)|\[\\?["']([\w-]+))""")
_LINKS = ("depends_on", "after", "follows")


@dataclass(frozen=True)
class WrittenCall:
    tool: str  # it may not exist. "" for an open step
    arguments: dict[str, Any]  # with an Unknown for each value that the run would have to produce
    after: int = 0  # a bit for each call in the list that is sure to come first
    flaws: int = 0  # of its own: in its fields, its id, or the steps that it names
    may_be_skipped: bool = False
    may_repeat: bool = False


class TooLarge(Exception):
    pass


def calls_in_plan(plan: Mapping[str, Any], inputs: Mapping[str, Any], finished: Collection[str]) -> list[WrittenCall]:
    """The plan may be malformed. It may name the `finished` steps of an earlier one."""
    reader = _Reader()
    try:
        reader.read(plan.get("steps"), dict.fromkeys(finished, 0), {"inputs": dict(inputs)}, WrittenCall("", {}))
    except TooLarge:
        steps = [step for step in walk(plan.get("steps")) if _tool_of(step) is not None]
        return [WrittenCall(_tool_of(step) or "", _arguments(step, {}), 0, 1, True, True) for step in steps]
    return reader.calls


class _Reader:
    def __init__(self) -> None:
        self.calls: list[WrittenCall] = []
        self._left = MAX_READ

    def read(self, listed: Any, outside: Mapping[str, int], known: dict[str, Any], within: WrittenCall) -> int:
        """Returns the calls that have ended once these steps have. `outside` gives that for each step around them."""
        steps = [step for step in listed if isinstance(step, dict)] if isinstance(listed, list) else []
        self._left -= len(steps) + 1
        if self._left < 0:
            raise TooLarge
        ids = [str(step.get("id")) for step in steps]
        numbers = {id: number for number, id in reversed(list(enumerate(ids)))}
        names = [_names_in(step) for step in steps]
        written = [{numbers[name] for name in own if name in numbers} for own in names]
        links = _without_cycles(written)
        ended = dict(outside)
        masks: dict[int, int] = {}
        everything = within.after
        while len(masks) < len(steps):
            number = next(n for n in range(len(steps)) if n not in masks and masks.keys() >= links[n])
            step, after = steps[number], within.after
            for mask in (*(masks[n] for n in links[number]), *(outside.get(name, 0) for name in names[number])):
                after |= mask
            flaws = (
                not _is_well_formed(step),
                numbers[ids[number]] != number,
                links[number] != written[number],
                any(name not in numbers and name not in outside for name in names[number]),
            )
            may_be_skipped = within.may_be_skipped or step.get("when") is not None
            place = WrittenCall("", {}, after, within.flaws + sum(flaws), may_be_skipped, within.may_repeat)
            masks[number] = self._step(step, ended, known, place)
            ended[ids[number]] = masks[number]
            everything |= masks[number]
        return everything

    def _step(self, step: dict[str, Any], outside: Mapping[str, int], known: dict[str, Any], at: WrittenCall) -> int:
        items = _value(step.get("for_each"), known)
        is_listed = isinstance(items, list) and bool(items)
        is_open_ended = step.get("repeat") is not None or (items is not None and not is_listed)
        rounds = [known | {"item": item} for item in items] if is_listed else [known]
        if is_open_ended:
            rounds = [{"inputs": known["inputs"]}]
        self._left -= len(rounds) - 1
        if self._left < 0:
            raise TooLarge
        ended, tool = at.after, _tool_of(step)
        for own in rounds:
            call = WrittenCall(
                tool or "",
                _arguments(step, own),
                ended if step.get("max_parallel") == 1 else at.after,
                at.flaws,
                at.may_be_skipped or is_open_ended,
                at.may_repeat or is_open_ended,
            )
            if tool is not None:
                ended |= 1 << len(self.calls)
                self.calls.append(call)
            if body := body_of(step):
                ended |= self.read(body, outside, {"inputs": call.arguments} if "plan" in step else own, call)
        return ended


def _tool_of(step: dict[str, Any]) -> str | None:
    """None for a step that only computes, waits or holds others."""
    if isinstance(tool := step.get("tool"), str):
        return tool
    return ASK if step.get("ask") else "" if step.get("goal") is not None else None


def _is_well_formed(step: dict[str, Any]) -> bool:
    own = {name: value for name, value in step.items() if name != "plan"}
    try:
        Step.model_validate(step if body_of(step) is None else own | {"steps": [], "arguments": {}})
    except ValidationError:
        return False
    return True


def _names_in(step: dict[str, Any]) -> set[str]:
    """The steps outside it that it waits for."""
    parts = [step] if "plan" in step else list(walk([step]))
    found: set[str] = set()
    for part in parts:
        for ids in (part.get(link) or [] for link in _LINKS):
            found.update(map(str, ids if isinstance(ids, list) else [ids]))
        text = values.dumps([value for name, value in part.items() if name not in ("steps", "plan", "description")])
        found.update("".join(groups) for groups in _NAMED.findall(text.replace("$${", "")))
    return found - {"inputs", "item", *(str(part.get("id")) for part in parts[1:])}


def _without_cycles(links: list[set[int]]) -> list[set[int]]:
    """On a cycle, the order in which the steps are written decides."""
    reach = [sum(1 << n for n in own) for own in links]
    for middle in range(len(links)):
        reach = [mask | reach[middle] if mask >> middle & 1 else mask for mask in reach]
    return [{n for n in own if n < number or not reach[n] >> number & 1} for number, own in enumerate(links)]


def _arguments(step: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    given = step.get("arguments")
    return {name: _value(value, known) for name, value in given.items()} if isinstance(given, dict) else {}


def _value(value: Any, known: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {name: _value(item, known) for name, item in value.items()}
    if isinstance(value, list):
        return [_value(item, known) for item in value]
    if not isinstance(value, str):
        return value
    try:
        template = references.parse(value)
        if isinstance(template, Reference) and (path := template.paths[0]).root in known:
            return path.follow(known[path.root])
    except (references.BadReference, references.MissingValue):
        return Unknown(value)
    return template if isinstance(template, str) else Unknown(value)

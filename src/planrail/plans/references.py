"""References such as ${build.files[0].name}: parsed once, then filled with known or unknown values."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from planrail.plans.cel.functions import Work
from planrail.plans.cel.library import ConditionError
from planrail.text import listed, shorten
from planrail.values import MAX_VALUE_BYTES, as_text, map_leaves, type_names

if TYPE_CHECKING:
    from planrail.plans.python.expression import PythonExpression

COMPUTED = "${py:"
# Any script, but no ASCII punctuation apart from "_" and "-", so that an id is safe wherever it is shown.
NAME = r"[^\s\x00-\x2c./:-@\[-^`{-\x9f]+"
_SEGMENT = rf"""\.({NAME})|\[(-?\d{{1,9}})\]|\[("(?:[^"\\]|\\.)*")\]"""
_PATH = rf"{NAME}(?:{_SEGMENT})*"
_ONE_PATH = re.compile(_PATH)
_REFERENCE = re.compile(rf"\$\{{\s*({_PATH}(?:\s*\?\?\s*{_PATH})*)\s*\}}")
_PLAIN_REFERENCE = re.compile(rf"\$\{{({NAME}(?:\.{NAME})*)\}}")  # the commonest kind
_OPENING = re.compile(r"\$\$\{|\$\{")


class BadReference(ValueError):
    """Text that opens a reference but is not one."""


class MissingValue(LookupError):
    """A path that leads nowhere in the value that it was applied to."""


class NotComputed(MissingValue):
    """A Python expression that raised, or that could not be evaluated."""

    def __init__(self, message: str, raised: list[str] | None) -> None:
        super().__init__(message)
        self.raised = raised


def raised_in(error: MissingValue) -> list[str] | None:
    return error.raised if isinstance(error, NotComputed) else None


class NoAlternative(LookupError):
    """None of the steps that a reference names has succeeded."""


class TooLarge(MissingValue):
    """References that would build a value larger than a run can store."""


# Never changed once made. They are not frozen only because that makes each slower to build.
@dataclass(slots=True, unsafe_hash=True)
class Path:
    root: str
    segments: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        return self.root + "".join(map(_spell, self.segments)) if self.segments else self.root

    def follow(self, value: Any) -> Any:
        for depth, segment in enumerate(self.segments):
            if isinstance(segment, str):
                found = isinstance(value, dict) and segment in value
            else:
                found = isinstance(value, list) and -len(value) <= segment < len(value)
            if not found:
                raise MissingValue(f"${{{self}}} has no value: {Path(self.root, self.segments[:depth])} {_is(value)}")
            value = value[segment]
        return value


@lru_cache(maxsize=1024)
def _spell(segment: str | int) -> str:
    if isinstance(segment, str) and re.fullmatch(NAME, segment):
        return f".{segment}"
    return f"[{json.dumps(segment, ensure_ascii=False)}]"


def _is(value: Any) -> str:
    if isinstance(value, dict):
        return f"has only {listed(value)}" if value else "is empty"
    return f"is a list of {len(value)}" if isinstance(value, list) else f"is of type {type_names[type(value)]}"


@dataclass(slots=True, unsafe_hash=True)
class Reference:
    """One path, or several joined by `??`, of which the first available is taken."""

    paths: tuple[Path, ...]

    def __str__(self) -> str:
        return "${" + " ?? ".join(map(str, self.paths)) + "}"


class _NotKnownYet(BaseException):
    """No `except` in the expression may catch it."""


@dataclass(frozen=True, slots=True)
class Computed:
    """A whole value written `${py: …}`."""

    expression: "PythonExpression"

    def __str__(self) -> str:
        return f"${{{self.expression.text}}}"

    @property
    def paths(self) -> tuple[Path, ...]:
        """All that it reads, as references would name it."""
        reads = self.expression.reads
        return tuple(Path(str(it.segments[0]), it.segments[1:]) if it.root == "steps" else it for it in reads)

    def value(self, lookup: Callable[[Reference], Any], work: Work | None = None) -> Any:
        from planrail.plans.python.failures import Unsupported, raised_by

        def find(path: Path) -> Any:
            try:
                found = lookup(Reference((path,)))
            except NoAlternative:
                return None
            except MissingValue as error:
                raise Unsupported(str(error)) from None
            if type(found) is Unknown:
                raise _NotKnownYet
            return found

        try:
            return self.expression.argument(find, work or Work())
        except _NotKnownYet:
            return Unknown(str(self))
        except ConditionError as error:
            raise NotComputed(str(error), raised_by(error)) from None


@dataclass(frozen=True, slots=True)
class Text:
    parts: tuple[str | Reference, ...]


@dataclass(slots=True, unsafe_hash=True)
class Unknown:
    """Stands for a value that exists only once the plan runs. Equal spellings mean equal values."""

    spelling: str
    schema: Any = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.spelling


def parse(value: Any) -> Any:
    """Turns a value into a template, in which strings that hold references are Reference or Text."""
    if type(value) is str:
        return _parse_text(value) if "${" in value else value
    if type(value) is dict:
        return {key: parse(item) for key, item in value.items()}
    if type(value) is list:
        return [parse(item) for item in value]
    return value


@lru_cache(maxsize=1024)
def _parse_text(text: str) -> str | Reference | Computed | Text:
    if text.startswith(COMPUTED) and text.endswith("}"):
        return _parse_computed(text)
    if plain := _PLAIN_REFERENCE.fullmatch(text):
        root, *names = plain[1].split(".")
        return Reference((Path(root, tuple(names)),))
    parts: list[str | Reference] = []
    literal = ""
    position = 0
    while opening := _OPENING.search(text, position):
        literal += text[position : opening.start()]
        if opening[0] == "$${":
            literal = literal + "${"
            position = opening.end()
            continue
        match = _REFERENCE.match(text, opening.start())
        if not match:
            raise BadReference(f"{shorten(''.join(text[opening.start() :].partition('}')[:2]), 60)} is not a reference")
        parts += [literal, Reference(tuple(_parse_path(path[0]) for path in _ONE_PATH.finditer(match[1])))]
        literal = ""
        position = match.end()
    parts = [part for part in (*parts, literal + text[position:]) if part != ""]
    return parts[0] if len(parts) == 1 else Text(tuple(parts))


def _parse_computed(text: str) -> Computed:
    from planrail.plans.python.expression import compile_python

    try:
        return Computed(compile_python(text[2:-1], ("inputs", "steps", "item")))
    except ConditionError as error:
        raise BadReference(f"{shorten(text, 60)} cannot be used: {error}") from None


def _parse_path(text: str) -> Path:
    root = re.split(r"[.\[]", text, maxsplit=1)[0]
    try:
        found = re.findall(_SEGMENT, text[len(root) :])
        return Path(root, tuple(name or (int(index) if index else json.loads(key)) for name, index, key in found))
    except ValueError:
        raise BadReference(f"${{{shorten(text, 60)}}} has a badly quoted key") from None


def references(template: Any) -> Iterator[Reference | Computed]:
    kind = type(template)
    if kind is Reference or kind is Computed:
        yield template
    elif kind is Text or kind is list or kind is dict:
        parts = template.parts if kind is Text else template
        for part in parts.values() if kind is dict else parts:
            if type(part) is Reference:
                yield part
            elif type(part) in (Computed, Text, list, dict):
                yield from references(part)


def fill(template: Any, lookup: Callable[[Reference], Any], work: Work | None = None) -> Any:
    """Replaces each reference in the template. What `lookup` returns is never searched for references.

    Its Python expressions share one limit.
    """
    kind = type(template)
    if kind is Reference:
        return lookup(template)
    if kind is dict or kind is list:
        work = work or Work()
    if kind is dict:
        return {key: fill(item, lookup, work) for key, item in template.items()}
    if kind is list:
        return [fill(item, lookup, work) for item in template]
    if kind is Text:
        return join([part if isinstance(part, str) else lookup(part) for part in template.parts])
    return template.value(lookup, work) if kind is Computed else template


def with_computed(template: Any, compute: Callable[[Computed], Any]) -> Any:
    """The template, with a value in the place of each Python expression."""
    return map_leaves(template, lambda leaf: compute(leaf) if type(leaf) is Computed else leaf)


def limited(lookup: Callable[[Reference], Any]) -> Callable[[Reference], Any]:
    """Wraps a lookup to raise TooLarge once its values add up past the size limit, before any is copied."""
    room = MAX_VALUE_BYTES

    def counted(reference: Reference) -> Any:
        nonlocal room
        value = lookup(reference)
        waiting = [value]
        while waiting and room >= 0:
            part = waiting.pop()
            room -= len(part) + 2 if type(part) is str else 2
            if type(part) is list:
                waiting += part
            elif type(part) is dict:
                waiting += [*part, *part.values()]
        if room < 0:
            raise TooLarge(f"{reference} would make the value larger than {MAX_VALUE_BYTES // 2**20} MB")
        return value

    return counted


def build(template: Any, lookup: Callable[[Reference], Any]) -> Any:
    """Like `fill`, within the size limit. A lone reference only passes on what is already stored."""
    return fill(template, lookup if type(template) in (Reference, Computed) else limited(lookup))


def join(parts: list[Any]) -> str | Unknown:
    """Joins the parts into one text, which is unknown if any of them is."""
    if all(map(is_known, parts)):
        return "".join(map(as_text, parts))
    return Unknown("".join(as_text(spelled(part)) for part in parts), {"type": "string"})


def is_known(value: Any) -> bool:
    kind = type(value)
    if kind is dict or kind is list:
        return all(map(is_known, value.values() if kind is dict else value))
    return kind is not Unknown


def spelled(value: Any) -> Any:
    """Returns plain JSON, with each unknown written as its reference."""
    return map_leaves(value, lambda leaf: leaf.spelling if type(leaf) is Unknown else leaf)


def escape(value: Any) -> Any:
    """Escapes a value, so that a plan takes it literally."""
    return map_leaves(value, lambda leaf: leaf.replace("${", "$${") if type(leaf) is str else leaf)

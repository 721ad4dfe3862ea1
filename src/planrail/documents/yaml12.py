"""YAML with the 1.2 core schema, built from libyaml's events so that limits apply before anything expands."""

import re
from functools import cached_property
from typing import Any

import yaml

from planrail import values
from planrail.documents import libyaml
from planrail.errors import InputError

MAX_ALIASED_SIZE = 4_000_000  # values, and characters of text, that aliases may add

_TOO_DEEP = f"nested more than {values.MAX_DEPTH} deep"
_Place = tuple[str | int, ...]
_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,1000}|0o[0-7]{1,1000}|0x[0-9a-fA-F]{1,1000}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_NUMBER_STARTS = frozenset("+-.0123456789")
_NO_BREAK_SPACES = "It holds no-break spaces, as text from a web page does. Replace them with plain spaces."
_ANCHOR_NAMES = "An anchor's name may hold only ASCII letters, digits, - and _. Quote text that starts with & or *."


def parse_yaml(text: str, name: str, lines: dict[_Place, int] | None = None) -> Any:
    """Reads the one document in the text. `lines`, if given, is filled with the line of each place."""
    try:
        return _Builder(text, name, lines).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number = mark.line if mark else 0
        line = "".join(text.split("\n")[number : number + 1])
        if "nesting depth" in str(error.problem):  # libyaml's own limit, met while it looks ahead
            raise InputError(f"{name}:{number + 1}: {_TOO_DEEP}.", "Flatten the value.") from None
        remedy = _remedy(error, line, text)
        raise InputError(f"{name}:{number + 1} is not valid YAML: {error.problem}.", remedy) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{name} is not valid YAML: {reason}.", "Save the file as plain text.") from None


def dump_yaml(value: Any) -> str:
    """Writes YAML that reads back as the same value, under 1.1 rules and 1.2 rules alike."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
        quoted = (
            _FLOAT.fullmatch(text) or _INTEGER.fullmatch(text) or "${" in text or libyaml.OLD_LINE_BREAK.search(text)
        )
        return dumper.represent_scalar(_STANDARD + "str", text, style='"' if quoted else None)

    Dumper.add_representer(str, represent_text)
    return yaml.dump(value, Dumper=Dumper, allow_unicode=True, sort_keys=False, width=120)


def _remedy(error: yaml.MarkedYAMLError, line: str, text: str) -> str:
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines round it."
    if re.search(r"(?m)^ *\xa0|:\xa0", text):
        return _NO_BREAK_SPACES
    if "\t" in line[: len(line) - len(line.lstrip(" \t-?:"))]:
        return "Indent with spaces, not tabs."
    if re.search(r"[:,\[]\s*\$\{", line):
        return 'Put quotes round a reference that stands inside { } or [ ]: "${step.field}".'
    if re.search("an (anchor|alias)", str(error.context)):
        return _ANCHOR_NAMES
    if re.search(r"(?m)^(?:--- +)?[|>][-+]?\n\S", text):
        return "Indent the lines of a block of text."
    if line.startswith("%"):
        return "A line that starts with % must be %YAML 1.1, %YAML 1.2 or %TAG, and come before ---."
    if re.search(r"(?m)^\.\.\.(?!\S)", text) and (line.startswith("...") or "<document start>" in str(error.problem)):
        return "A line of ... can only end the file's one document. Remove it."
    if "flow" in str(error.context) and error.problem_mark and line[error.problem_mark.column :].startswith(":"):
        return "Inside { } or [ ], a colon needs its whole key before it on the same line. Is a comma missing?"
    return "Check the indentation and brackets, and put quotes round text that holds a colon."


class _Builder:
    def __init__(self, text: str, name: str, lines: dict[_Place, int] | None) -> None:
        self.text = text
        self.events = libyaml.events(text)
        self.name = name
        self.lines = lines
        self.anchors: dict[str, tuple[Any, int, Any]] = {}  # the value, its size and its first event
        self.size = 0
        self.aliased = 0

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent) and (value := self.node(next(self.events), ())) is not None:
                if found is not None:
                    raise self.fault(event, "a second document starts here", "Keep one document in a file.")
                found = value
        return values.to_json(found, self.name) if self.aliased else found

    def node(self, event: Any, place: _Place) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        if len(place) >= values.MAX_DEPTH:
            raise self.fault(event, _TOO_DEEP, "Flatten the value.")
        if event.tag not in _TAGS:
            raise self.fault(event, f"the tag {event.tag} is not supported", 'Put quotes round text starting "!".')
        size_before = self.size
        self.size += 1
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            value = self.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.sequence(place)
        else:
            value = self.mapping(place)
        if event.anchor:
            self.anchor(event, value, self.size - size_before)
        return value

    def anchor(self, event: Any, value: Any, size: int) -> None:
        if (event.start_mark.line, event.anchor) in self.cut_anchors:
            raise self.fault(event, f"the anchor &{event.anchor} goes on with a sign", _ANCHOR_NAMES)
        self.anchors[event.anchor] = (value, size, event)

    @cached_property
    def cut_anchors(self) -> set[tuple[int, str]]:
        """libyaml ends a name at these signs, and would take the rest of it for the value."""
        cut = re.compile(r"&([\w-]+)[?:%@`]")
        return {(number, name) for number, line in enumerate(self.text.split("\n")) for name in cut.findall(line)}

    def alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise self.fault(event, f"*{event.anchor} has no finished anchor above it", 'Quote text starting "*".')
        value, size, _ = self.anchors[event.anchor]
        self.size += size
        self.aliased += size
        if self.aliased > MAX_ALIASED_SIZE:
            raise self.fault(event, f"aliases expand past the limit of {MAX_ALIASED_SIZE:,}", "Use fewer aliases.")
        return value

    def scalar(self, event: Any) -> Any:
        text = libyaml.restored(event.value)
        if event.tag in ("!", _STANDARD + "str") or (event.style and not event.tag):
            return text
        if text in _WORDS:
            return _WORDS[text]
        if text[0] not in _NUMBER_STARTS:
            return text
        if _INTEGER.fullmatch(text):
            return int(text, 0) if text[:2] in ("0o", "0x") else int(text)
        if _NOT_FINITE.fullmatch(text) or (_FLOAT.fullmatch(text) and abs(float(text)) == float("inf")):
            raise self.fault(event, f"{text[:20]} is not a finite number", "Put quotes round it if it is text.")
        return float(text) if _FLOAT.fullmatch(text) else text

    def sequence(self, place: _Place) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.node(event, self.noted((*place, len(items)), event)))
        return items

    def mapping(self, place: _Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.key(event)
            if key in own:
                raise self.fault(event, f'the key "{key}" appears twice', "Keep one of them.")
            value = self.node(next(self.events), self.noted((*place, key), event))
            if key != "<<" or getattr(event, "style", None):
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self.fault(event, "<< merges only mappings", "Point it at a mapping's anchor.")
                merged = {**source, **merged}
        return {**merged, **own} if merged else own

    def key(self, event: Any) -> str:
        """As it is written, so that 200 and 1.10 are text."""
        written = event
        if isinstance(event, yaml.AliasEvent):
            self.alias(event)
            written = self.anchors[str(event.anchor)][2]
        if not isinstance(written, yaml.ScalarEvent):
            raise self.fault(event, "a key must be text", 'Put quotes round a value that starts with "{".')
        if "\xa0" in written.value and not written.style and re.search("^\xa0|:\xa0", written.value):
            raise self.fault(event, "a key takes in the indentation or the value beside it", _NO_BREAK_SPACES)
        if written is event and event.anchor:
            self.anchor(event, self.scalar(event), 1 + len(event.value))
        return libyaml.restored(written.value)

    def noted(self, place: _Place, event: Any) -> _Place:
        if self.lines is not None:
            self.lines[place] = event.start_mark.line + 1
        return place

    def fault(self, event: Any, problem: str, hint: str) -> InputError:
        return InputError(f"{self.name}:{event.start_mark.line + 1}: {problem}.", hint)

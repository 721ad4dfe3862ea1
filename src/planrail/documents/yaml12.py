"""YAML with the 1.2 core schema, built from libyaml's events so that limits apply before anything expands."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from planrail import values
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
# libyaml breaks lines at these three, as YAML 1.1 did, so they pass through it as private-use characters.
_HIDE = str.maketrans("\x85\u2028\u2029", "\U0010fff0\U0010fff1\U0010fff2")
_SHOW = {hidden: shown for shown, hidden in _HIDE.items()}


def parse_yaml(text: str, name: str, lines: dict[_Place, int] | None = None) -> Any:
    """Reads the one document in the text. `lines`, if given, is filled with the line of each place."""
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        return _Builder(yaml.parse(text.translate(_HIDE), Loader=loader), name, lines).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number = mark.line if mark else 0
        line = "".join(text.split("\n")[number : number + 1])
        if "nesting depth" in str(error.problem):  # libyaml's own limit, met while it looks ahead
            raise InputError(f"{name}:{number + 1}: {_TOO_DEEP}.", "Flatten the value.") from None
        raise InputError(f"{name}:{number + 1} is not valid YAML: {error.problem}.", _remedy(line, text)) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{name} is not valid YAML: {reason}.", "Save the file as plain text.") from None


def dump_yaml(value: Any) -> str:
    """Writes YAML that reads back as the same value, under 1.1 rules and 1.2 rules alike."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
        quoted = _FLOAT.fullmatch(text) or _INTEGER.fullmatch(text) or "${" in text or text != text.translate(_HIDE)
        return dumper.represent_scalar(_STANDARD + "str", text, style='"' if quoted else None)

    Dumper.add_representer(str, represent_text)
    return yaml.dump(value, Dumper=Dumper, allow_unicode=True, sort_keys=False, width=120)


def _remedy(line: str, text: str) -> str:
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines round it."
    if re.search(r"(?m)^ *\xa0|:\xa0", text):
        return "It holds no-break spaces, as text from a web page does. Replace them with plain spaces."
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "Indent with spaces, not tabs."
    if re.search(r"[:,\[]\s*\$\{", line):
        return 'Put quotes round a reference that stands inside { } or [ ]: "${step.field}".'
    return "Check the indentation and brackets, and put quotes round text that holds a colon."


class _Builder:
    def __init__(self, events: Iterator[Any], name: str, lines: dict[_Place, int] | None) -> None:
        self.events = events
        self.name = name
        self.lines = lines
        self.anchors: dict[str, tuple[Any, int]] = {}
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
            self.anchors[event.anchor] = (value, self.size - size_before)
        return value

    def alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise self.fault(event, f"*{event.anchor} has no finished anchor above it", 'Quote text starting "*".')
        value, size = self.anchors[event.anchor]
        self.size += size
        self.aliased += size
        if self.aliased > MAX_ALIASED_SIZE:
            raise self.fault(event, f"aliases expand past the limit of {MAX_ALIASED_SIZE:,}", "Use fewer aliases.")
        return value

    def scalar(self, event: Any) -> Any:
        text: str = event.value
        if event.tag in ("!", _STANDARD + "str") or (event.style and not event.tag):
            return text.translate(_SHOW)
        if text in _WORDS:
            return _WORDS[text]
        if _INTEGER.fullmatch(text):
            return int(text, 0) if text[:2] in ("0o", "0x") else int(text)
        if _NOT_FINITE.fullmatch(text) or (_FLOAT.fullmatch(text) and abs(float(text)) == float("inf")):
            raise self.fault(event, f"{text[:20]} is not a finite number", "Put quotes round it if it is text.")
        return float(text) if _FLOAT.fullmatch(text) else text.translate(_SHOW)

    def sequence(self, place: _Place) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.node(event, self.noted((*place, len(items)), event)))
        return items

    def mapping(self, place: _Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.fault(event, "a key must be text", 'Put quotes round a value that starts with "{".')
            key = event.value.translate(_SHOW)
            if key in own:
                raise self.fault(event, f'the key "{key}" appears twice', "Keep one of them.")
            value = self.node(next(self.events), self.noted((*place, key), event))
            if key != "<<" or event.style:
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self.fault(event, "<< merges only mappings", "Point it at a mapping's anchor.")
                merged = {**source, **merged}
        return {**merged, **own}

    def noted(self, place: _Place, event: Any) -> _Place:
        if self.lines is not None:
            self.lines[place] = event.start_mark.line + 1
        return place

    def fault(self, event: Any, problem: str, hint: str) -> InputError:
        return InputError(f"{self.name}:{event.start_mark.line + 1}: {problem}.", hint)

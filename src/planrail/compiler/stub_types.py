"""Writes a JSON Schema as a Python type, and its records as classes. Text from a schema never becomes code."""

import keyword
import re
from collections.abc import Collection
from typing import Any

from planrail import values
from planrail.plans.python.stored import Shape
from planrail.text import printable, shorten
from planrail.tools.schemas import Schema

MAX_FIELDS = 100
_MAX_DEPTH, _MAX_CHOICES, _MAX_TYPES_OF_A_TOOL, _MAX_REFERENCES = 8, 40, 600, 500
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_BY_SHAPE = {"datetime": "datetime", "date": "date", "timedelta": "timedelta", "decimal": "Decimal"}
HOMES = {
    **dict.fromkeys(("str", "int", "float", "bool", "list", "dict", "staticmethod"), "builtins"),
    **dict.fromkeys(("Any", "Literal", "Mapping", "NotRequired", "Sequence", "TypedDict"), "typing"),
    **dict.fromkeys(("date", "datetime", "timedelta"), "datetime"),
    "Decimal": "decimal",
}
_REFERENCE = re.compile(r'"\$ref":\s*"([^"]*)"')


def one_line(text: Any, width: int = 200) -> str:
    return printable(shorten(" ".join(str(text or "").split()), width))


def is_a_name(text: str) -> bool:
    """Python would mangle one that starts with two underscores, inside a class."""
    return text.isidentifier() and not keyword.iskeyword(text) and not text.startswith("__") and len(text) <= 100


def remark_on(schema: Schema, *, is_text: bool = True) -> str:
    """What its type does not say."""
    form = (schema.text_format or (item.text_format if (item := schema.child(0)) else "")) if is_text else ""
    if is_text and not form and "string" in schema.types and r"\d*\.?\d*" in str(schema.get("pattern")):
        form = "decimal"  # as pydantic writes one
    about = schema.node.get("description") if isinstance(schema.node, dict) else None
    return ". ".join(filter(None, [form and f"{one_line(form, 30)}, as text", one_line(about)]))


class StubTypes:
    """In a module, a record that a tool takes is a TypedDict, since a plan writes it as a dict."""

    def __init__(self, taken: Collection[str], *, is_a_module: bool, room: int) -> None:
        """No class gets a name that is `taken`. Once they fill `room` characters, other records are plain dicts."""
        self._taken, self._is_a_module, self._room = taken, is_a_module, room
        self._names: dict[tuple[str, bool], str] = {}
        self.classes: dict[str, str] = {}
        self.imports: dict[str, str] = {}  # by the name that the stubs use, the one that it has at home
        self._left = 0

    def known(self, name: str) -> str:
        """One of Python's names, under another if a tool or a field hides it."""
        own = name
        while self._is_a_module and own in self._taken:
            own = f"{own}_"
        self.imports[own] = name
        return own

    def begin_a_tool(self) -> None:
        self._left = _MAX_TYPES_OF_A_TOOL

    def of(self, schema: Schema | None, hint: str, shape: Shape = None, *, is_given: bool, depth: int = 0) -> str:
        """`hint` names a record that has no title. A value that `is_given` goes to a tool."""
        self._left -= 1
        if schema is None or self._left < 0 or depth > _MAX_DEPTH or schema.describe() in ("anything", "nothing"):
            return self.known("Any")
        kinds = schema.types - {"integer"} if "number" in schema.types else schema.types
        choices = [choice for choice in schema.choices or () if choice is not None]
        if isinstance(shape, str) and shape in _BY_SHAPE:
            found = [self.known(_BY_SHAPE[shape])]
        elif 0 < len(choices) <= _MAX_CHOICES and all(map(_is_a_literal, choices)):
            found = [f"{self.known('Literal')}[{', '.join(dict.fromkeys(map(repr, choices)))}]"]
        else:
            found = [self.known(name) for kind, name in _SCALARS.items() if kind in kinds]
            is_loose = is_given and self._is_a_module
            if is_loose and schema.text_format in ("date", "date-time"):
                found.append(self.known(schema.text_format.replace("-", "")))
            if "array" in kinds:
                inner = shape[1] if isinstance(shape, list) and shape[0] == "list" else None
                item = self.of(schema.child(0), hint, inner, is_given=is_given, depth=depth + 1)
                found.append(f"{self.known('Sequence' if is_loose else 'list')}[{item}]")
            if "object" in kinds:
                found.append(self._object(schema, hint, shape if isinstance(shape, dict) else {}, is_given, depth))
        return " | ".join([*found, *["None"] * ("null" in kinds)])

    def _object(self, schema: Schema, hint: str, shape: dict[str, Shape], is_given: bool, depth: int) -> str:
        is_a_dict = is_given and self._is_a_module
        mark = values.digest([_content_of(schema), shape]) if schema.fields else ""
        if mark and (mark, is_a_dict) not in self._names and self._room > 0:
            name = self._free_name(_title_of(schema) or hint, "Dict" * is_a_dict)
            self._names[mark, is_a_dict], self.classes[name] = name, ""
            write = self._typed_dict if is_a_dict else self._class
            self.classes[name] = write(name, schema, shape, depth + 1)
            self._room -= len(self.classes[name])
        if (mark, is_a_dict) in self._names:
            return " | ".join(filter(None, (self._names.get((mark, kind)) for kind in sorted({False, is_a_dict}))))
        inner = self.of(None if mark else schema.child(""), hint, is_given=is_given, depth=depth + 1)
        return f"{self.known('Mapping' if is_a_dict else 'dict')}[{self.known('str')}, {inner}]"

    def _free_name(self, words: str, suffix: str) -> str:
        stem = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", words))[:60]
        name = stem = (stem if stem[:1].isalpha() else f"Record{stem}") + suffix
        number = 1
        while name in self.classes or name in self._taken or name in HOMES or keyword.iskeyword(name):
            name = f"{stem}{(number := number + 1)}"
        return name

    def _class(self, name: str, schema: Schema, shape: dict[str, Shape], depth: int) -> str:
        lines, fields = [], list(schema.fields.items())
        # An OpenAPI reply is such a record. `| Any` allows None, and spares a plan from testing every field for it.
        promises_nothing = not schema.required and all("null" in field.types for _, field in fields)
        for key, field in fields[:MAX_FIELDS]:
            kind = self.of(field, key, shape.get(key), is_given=False, depth=depth)
            if promises_nothing and kind.endswith(" | None"):
                kind = kind.removesuffix(" | None") + f" | {self.known('Any')}" * self._is_a_module
            elif key not in schema.required and not kind.endswith("| None") and kind != self.known("Any"):
                kind += " | None"
            remark = remark_on(field, is_text=not shape.get(key))
            line = f"{key}: {kind}" if is_a_name(key) else f"# [{shorten(key, 100)!r}]: {kind}"
            lines.append(f"{line}  # - {remark}" if remark else line)  # with the dash, no checker takes it for an order
        text, anything = self.known("str"), self.known("Any")
        if len(fields) > MAX_FIELDS:
            lines.append(f"def __getattr__(self, name: {text}) -> {anything}: ...  # it has more fields")
        if not all(map(is_a_name, schema.fields)):
            lines.append(f"def __getitem__(self, key: {text}) -> {anything}: ...")
        return "\n    ".join([f"class {name}:" + "  # any field may be None" * promises_nothing, *lines])

    def _typed_dict(self, name: str, schema: Schema, shape: dict[str, Shape], depth: int) -> str:
        kinds = {key: self.of(field, key, is_given=True, depth=depth) for key, field in schema.fields.items()}
        optional = self.known("NotRequired")
        kinds = {key: kind if key in schema.required else f"{optional}[{kind}]" for key, kind in kinds.items()}
        if all(map(is_a_name, kinds)):
            lines = [f"{key}: {kind}" for key, kind in kinds.items()]
            return "\n    ".join([f"class {name}({self.known('TypedDict')}):", *lines])
        return f"{name} = {self.known('TypedDict')}({name!r}, {kinds!r})"


def _is_a_literal(choice: Any) -> bool:
    return type(choice) in (str, int, bool) and len(str(choice)) <= 100


def _title_of(schema: Schema) -> str:
    """A field's own title is only its name again."""
    titled = (branch.get("title") for branch in schema.branches if "properties" in branch)
    pointer = _REFERENCE.search(values.dumps(schema.node)) if "properties" not in schema.node else None
    return pointer[1].rpartition("/")[2] if pointer and pointer[1] != "#" else str(next(titled, None) or "")


def _content_of(schema: Schema) -> list[str]:
    """Its fields and all that they refer to, so that a record is known again in another tool's schema."""
    own = [[it["properties"], it.get("required")] for it in schema.branches if "properties" in it]
    texts, seen = [values.dumps(own)], set[str]()
    for text in texts:
        for pointer in _REFERENCE.findall(text):
            if pointer not in seen and len(seen) < _MAX_REFERENCES:
                seen.add(pointer)
                texts.append(values.dumps(schema._pointed_at(pointer)))
    return texts

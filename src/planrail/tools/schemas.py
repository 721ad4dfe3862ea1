"""Reading JSON Schemas: what a value may be, what lies under it, and whether one schema's values fit another."""

import contextlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from planrail import values
from planrail.errors import InputError
from planrail.text import brief, listed
from planrail.tools.dialects import for_validator

_EVERY_TYPE = frozenset(values.type_names.values())
_MAX_BRANCHES = 200
_MAX_CACHED = 200
RESERVED = {"readOnly": True, "description": "Set by the tool. Leave it out."}


@dataclass(frozen=True, eq=False)
class Schema:
    """A place in a schema document. Where it cannot tell, it allows: real values are validated later."""

    node: Any
    root: Any
    _children: "dict[str | int, Schema | None]" = field(default_factory=dict, repr=False)
    _relaxed: dict[tuple[str, ...], Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, document: Any) -> "Schema":
        return cls(document, document)

    @cached_property
    def branches(self) -> list[dict[str, Any]]:
        """The alternatives, with $ref, allOf, anyOf and oneOf flattened. An empty dict allows anything."""
        found = self._flatten(self.node, (), [_MAX_BRANCHES * 10])
        return found if len(found) <= _MAX_BRANCHES else [{}]

    def _flatten(self, node: Any, trail: tuple[str, ...], fuel: list[int]) -> list[dict[str, Any]]:
        fuel[0] -= 1
        if not isinstance(node, dict) or fuel[0] < 0:
            return [] if node is False else [{}]
        merged = [{key: value for key, value in node.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}]
        choices = [[part] for part in node.get("allOf", ())] + [node[key] for key in ("anyOf", "oneOf") if key in node]
        if isinstance(pointer := node.get("$ref"), str) and pointer not in trail:
            choices.append([self._pointed_at(pointer)])
            trail = (*trail, pointer)
        for choice in choices:
            options = [branch for part in choice for branch in self._flatten(part, trail, fuel)]
            if len(merged) * len(options) > _MAX_BRANCHES:
                return [{}]
            merged = [_both(first, second) for first in merged for second in options]
        return merged

    def _pointed_at(self, pointer: str) -> Any:
        node = self.root
        try:
            for part in pointer.split("/")[1:]:
                key = unquote(part).replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            return {}
        return node if pointer == "#" or pointer.startswith("#/") else {}

    @cached_property
    def types(self) -> frozenset[str]:
        return frozenset(name for branch in self.branches for name in _types(branch))

    @cached_property
    def fields(self) -> dict[str, "Schema"]:
        names = [name for branch in self.branches for name in branch.get("properties", ())]
        return {name: child for name in names if (child := self.child(name))}

    @cached_property
    def required(self) -> list[str]:
        lists = [branch.get("required", []) for branch in self.branches if "object" in _types(branch)]
        return [name for name in lists[0] if all(name in other for other in lists)] if lists else []

    @cached_property
    def choices(self) -> list[Any] | None:
        listed = [_choices(branch) for branch in self.branches]
        return None if None in listed else [value for choices in listed for value in choices or ()]

    @cached_property
    def has_formats(self) -> bool:
        return '"format"' in values.dumps(self.root)

    @property
    def text_format(self) -> str:
        """The `format` that any text here must have, if there is one."""
        formats = {str(branch.get("format", "")) for branch in self.branches if "string" in _types(branch)}
        return formats.pop() if len(formats) == 1 else ""

    def get(self, keyword: str) -> Any:
        """An annotation such as the title or the description."""
        return next((branch[keyword] for branch in self.branches if keyword in branch), None)

    def child(self, key: str | int) -> "Schema | None":
        """The schema of a field or an item, or None if there can be no such thing.

        An object that lists its properties, and says nothing about others, is taken to have no others.
        """
        if key in self._children:
            return self._children[key]
        found = [child for branch in self.branches if (child := _child(branch, key)) is not False]
        made = Schema(found[0] if len(found) == 1 else {"anyOf": found}, self.root) if found else None
        if len(self._children) < _MAX_CACHED:
            self._children[key] = made
        return made

    def declares(self, key: str) -> bool:
        """Whether a key that an object here holds is a field of its class, listed or hidden."""
        return key in self.fields or any(branch.get("additionalProperties") is False for branch in self.branches)

    def reserves(self, key: str) -> bool:
        """Whether this is a hidden field that the tool's own type fills, and that a plan may not give."""
        return key not in self.fields and any(_reserves(branch, key) for branch in self.branches)

    def item(self, index: int) -> "Schema | None":
        """Like `child`, for any item of a long list: those after the leading ones share one cached schema."""
        return self.child(min(index, self._leading_items))

    @cached_property
    def _leading_items(self) -> int:
        lists = [branch.get(key) for branch in self.branches for key in ("items", "prefixItems")]
        return max((len(items) for items in lists if isinstance(items, list)), default=0)

    def admits_but_for(self, value: dict[str, Any], names: tuple[str, ...]) -> bool:
        """Whether the object is valid whatever the fields in `names` hold. A fast path: False proves nothing."""
        if names not in self._relaxed:
            if len(self._relaxed) >= _MAX_CACHED or '"#' in values.dumps(self.node).replace('"#/$defs/', ""):
                return False  # a reference into the part that would be changed
            listed = self.node.get("properties", {})
            properties = {name: name in names or schema for name, schema in listed.items()}
            self._relaxed[names] = Schema.of({**self.node, "properties": properties}).validator
        return bool(self._relaxed[names].is_valid(value))

    def describe(self) -> str:
        if self.types == _EVERY_TYPE:
            return "anything"
        return " or ".join(sorted(self.types - {"integer"} if "number" in self.types else self.types)) or "nothing"

    def misfit(self, wanted: "Schema", depth: int = 4) -> str | None:
        """Says why no value of this schema could satisfy `wanted`, or returns None if one could."""
        offered = self.types - {"null"} or self.types
        shared = offered & wanted.types
        if not shared:
            return f"is {self.describe()}, not {wanted.describe()}"
        mine = self.choices
        theirs = wanted.choices
        if mine and theirs and not any(value in theirs for value in mine):
            return f"is one of {brief(mine)}, not one of {brief(theirs)}"
        if depth and shared == {"array"} and (item := self.child(0)) and (wanted_item := wanted.child(0)):
            why = item.misfit(wanted_item, depth - 1)
            return f"has items of which each {why}" if why else None
        if not depth or shared != {"object"}:
            return None
        for name in wanted.required:
            own_field = self.child(name)
            wanted_field = wanted.child(name)
            if own_field is None:
                return f'has no field "{name}"'
            if wanted_field and (why := own_field.misfit(wanted_field, depth - 1)):
                return f'has a field "{name}" that {why}'
        return None

    def decode(self, value: Any, *, scalars: bool) -> Any:
        """Reads text as JSON, but only where this schema excludes text and allows what the text spells."""
        if type(value) is not str or "string" in self.types:
            return value
        try:
            decoded = values.loads(value.lower() if value in ("True", "False", "TRUE", "FALSE") else value)
        except ValueError:
            return value
        fits = values.type_names[type(decoded)] in self.types
        return decoded if fits and (scalars or isinstance(decoded, dict | list)) else value

    @property
    def document(self) -> Any:
        """This place as a schema of its own."""
        if not isinstance(self.node, dict) or self.node is self.root:
            return self.node
        return {**{k: self.root[k] for k in ("$defs", "definitions") if k in self.root}, **self.node}

    @cached_property
    def validator(self) -> Any:
        import jsonschema_rs

        try:
            return jsonschema_rs.validator_for(self.document, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            with contextlib.suppress(ValueError, jsonschema_rs.ReferencingError):
                return jsonschema_rs.validator_for(for_validator(self.document), offline=True)
            raise InputError(f"Not a usable JSON Schema: {str(error).splitlines()[0]}.") from None

    def complaint(self, value: Any) -> str | None:
        """Returns the first way in which the value breaks the schema, or None."""
        if self.node == {} or self.validator.is_valid(value):
            return None
        error = next(self.validator.iter_errors(value))
        place = ".".join(map(str, error.instance_path))
        return f"{place}: {explain(error)}" if place else explain(error)


def explain(error: Any) -> str:
    """Puts a validator's error in one short line."""
    if error.kind.name in ("anyOf", "oneOf") and (context := getattr(error.kind, "context", None)):
        reasons = [explain(branch[0]) for branch in context if branch]
        informative = [reason for reason in reasons if not reason.endswith('"null"')]
        return "; ".join(dict.fromkeys((informative or reasons)[:3]))
    if error.kind.name == "enum":
        return f"{brief(error.instance, 60)} is not one of {listed(brief(choice, 40) for choice in error.kind.options)}"
    message: str = error.message
    return message if len(message) <= 200 else f"{message[:60]}…{message[-130:]}"


def _both(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    merged = {**second, **first}
    if "properties" in first and "properties" in second:
        merged["properties"] = {**second["properties"], **first["properties"]}
    if "required" in first and "required" in second:
        merged["required"] = [*first["required"], *second["required"]]
    return merged


def _choices(branch: dict[str, Any]) -> list[Any] | None:
    if "const" in branch:
        return [branch["const"]]
    return [None] if branch.get("type") == "null" else branch.get("enum")


def _types(branch: dict[str, Any]) -> frozenset[str]:
    if "type" in branch:
        names = {branch["type"]} if isinstance(branch["type"], str) else set(branch["type"])
    elif (choices := _choices(branch)) is not None:
        names = {values.type_names[type(value)] for value in choices}
    else:
        return _EVERY_TYPE
    return frozenset(names | {"integer"} if "number" in names else names)


def _reserves(branch: dict[str, Any], key: str) -> bool:
    return bool(branch.get("patternProperties", {}).get(f"^{key}$") == RESERVED)


def _child(branch: dict[str, Any], key: str | int) -> Any:
    if ("array" if isinstance(key, int) else "object") not in _types(branch):
        return False
    if isinstance(key, int):
        items = branch.get("items", {})
        leading = items if isinstance(items, list) else branch.get("prefixItems", [])
        if 0 <= key < len(leading):
            return leading[key]
        return {} if leading else items
    if key in branch.get("properties", ()):
        return branch["properties"][key]
    is_open = any(rule != RESERVED for rule in branch.get("patternProperties", {}).values())
    if is_open or _reserves(branch, key) or key in branch.get("required", ()):
        return {}
    return branch.get("additionalProperties", False if branch.get("properties") else {})

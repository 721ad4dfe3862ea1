"""Reads what one operation takes and gives."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from planrail.errors import InputError
from planrail.tools.adapters.openapi.bodies import FORM, JSON, JSON_PATCH, MULTIPART, Body, FormField, is_json_type
from planrail.tools.adapters.openapi.document import Description
from planrail.tools.adapters.openapi.requests import PLACEHOLDER
from planrail.tools.adapters.openapi.schemas import FILE, Arguments, Schemas, is_file
from planrail.tools.adapters.openapi.styles import ApiParameter
from planrail.tools.schemas import Schema

# The specification ignores the first three. The rest would let an argument send the request elsewhere, or as another.
_OUR_HEADERS = re.compile(
    r"(?i)accept|content-type|authorization|host|cookie|content-length|transfer-encoding|idempotency-key"
    r"|x-(http-)?method(-override)?"
)
_PATCH_LIST = {
    "type": "array",
    "description": "A JSON Patch.",
    "items": {
        "type": "object",
        "properties": {
            "op": {"enum": ["add", "remove", "replace", "move", "copy", "test"]},
            "path": {"type": "string"},
            "from": {"type": "string"},
            "value": {},
        },
        "required": ["op", "path"],
    },
}


class OperationReader:
    def __init__(self, description: Description, *, offers_json_patch: bool) -> None:
        self._description, self._offers_json_patch = description, offers_json_patch
        self._requests, self._uploads = Schemas(description, "request"), Schemas(description, "upload")
        self._replies = Schemas(description, "reply")

    def arguments(
        self, method: str, path: str, operation: dict[str, Any], credentials: Iterable[ApiParameter]
    ) -> tuple[dict[str, ApiParameter], Body | None, dict[str, Any]]:
        """Gives where each argument goes, how the body is written, and the schema of them all."""
        described: dict[str, Any] = {}
        body = None
        given = self._description.mapping(operation.get("requestBody") or {}, "Its requestBody")
        if given and (content := self._content(given["content"])):
            body, schema = self._body(method, content)
            described["body"] = {"schema": schema, "required": given.get("required")}
        parameters = self._parameters(path, operation, credentials, described)
        if body and body.kind == "json" and len(body.media_types) > 1:
            choice = {
                "enum": list(body.media_types),
                "description": f"For an object; by default {body.media_types[0]}.",
            }
            described.setdefault("content_type", {"schema": choice, "required": False})
        schemas = self._uploads if body and body.kind == "multipart" else self._requests
        schema = schemas.whole(
            Arguments(
                type="object",
                properties={name: _property(it) for name, it in described.items()},
                required=[name for name, it in described.items() if it["required"]],
                additionalProperties=False,
            )
        )
        if body and body.kind in ("form", "multipart"):
            form = Schema(schema["properties"]["body"], schema)
            body = replace(body, fields=_form_fields(form, body.fields))
        return parameters, body, schema

    def _content(self, content: Any) -> dict[str, dict[str, Any]]:
        mapping = self._description.mapping
        return {kind: mapping(it or {}, f"Its {kind}") for kind, it in mapping(content, "Its content").items()}

    def _parameters(
        self, path: str, operation: dict[str, Any], credentials: Iterable[ApiParameter], described: dict[str, Any]
    ) -> dict[str, ApiParameter]:
        listed: dict[tuple[str, str], Any] = {
            ("path", name): {"schema": {"type": "string"}} for name in PLACEHOLDER.findall(path)
        }
        listed |= {(it["in"], it["name"]): it for it in operation["parameters"]}
        ours = {(it.place, it.name.lower()) for it in credentials}
        parameters = {}
        for (place, name), given in listed.items():
            if (place, name.lower()) in ours or (place == "header" and _OUR_HEADERS.fullmatch(name)):
                continue
            if place == "path" and f"{{{name}}}" not in path:
                raise InputError(f'Its path has no place for the parameter "{name}".')
            argument = f"{place}_{name}" if name in (*described, "planrail_context") else name
            kind, media = next(iter(self._content(given.get("content", {})).items()), ("", {}))
            if kind and not (is_json_type(kind) or kind.startswith("text/plain")):
                raise InputError(f'Its parameter "{name}" is written as {kind}, which is not supported.')
            parameters[argument] = ApiParameter.described(name, place, given, is_json=is_json_type(kind))
            described[argument] = {**given, **media, "required": place == "path" or given.get("required")}
        return parameters

    def _body(self, method: str, content: dict[str, dict[str, Any]]) -> tuple[Body, Any]:
        """Chooses among the media types: JSON, then a form, then text or bytes."""
        schemas = {kind: media.get("schema", {}) for kind, media in content.items()}
        if kinds := [kind for kind in content if is_json_type(kind)]:
            return self._json_body(method, {kind: schemas[kind] for kind in kinds})
        if "*/*" in content and not is_file(self._as_mapping(schemas["*/*"])):
            return Body("json", (JSON,)), schemas["*/*"]
        for kind, media in sorted(content.items()):  # so that a plain form is preferred
            if kind.lower().startswith((FORM, MULTIPART)):
                encodings = self._description.mapping(media.get("encoding") or {}, "Its encoding")
                fields = {name: _encoded_field(name, self._description.resolved(it)) for name, it in encodings.items()}
                return Body("form" if kind.lower().startswith(FORM) else "multipart", (kind,), fields), schemas[kind]
        raw = {kind: self._as_mapping(schemas[kind]) for kind in content if not kind.startswith("multipart/")}
        for kind, schema in raw.items():
            if kind.startswith("text/") and not (is_file(schema) or ("xml" in kind and _is_structured(schema))):
                return Body("raw", (kind,)), schemas[kind]
        if kinds := [kind for kind, schema in raw.items() if not _is_structured(schema)]:
            return Body("raw", tuple(kinds)), FILE | {"description": f"Sent as {' or '.join(kinds)}."}
        raise InputError(f"Its body would have to be written as {' or '.join(content)}, which is not supported.")

    def _json_body(self, method: str, schemas: dict[str, Any]) -> tuple[Body, Any]:
        """A list goes as a JSON Patch where one is taken, and an object never does."""
        patches = [schema for kind, schema in schemas.items() if kind.startswith(JSON_PATCH)]
        others = {JSON if "*" in kind else kind: it for kind, it in schemas.items() if not kind.startswith(JSON_PATCH)}
        if method != "PATCH":
            kind, schema = next(iter((others or schemas).items()))
            return Body("json", (kind,)), schema
        choices = [*others.values()][:1]
        kinds = tuple(
            kind for kind, it in others.items() if it == choices[0] and ("patch" in kind or kind == next(iter(others)))
        )
        if choices and not self._offers_json_patch:  # a rule that reads an object's fields would not see a list's
            patches = []
        if patches:
            patch = patches[0] if self._as_mapping(patches[0]).get("type") == "array" else _PATCH_LIST
            choices += [] if patch in choices else [patch]
        body = Body("json", kinds or (JSON_PATCH,), takes_json_patch=bool(patches))
        return body, choices[0] if len(choices) == 1 else {"anyOf": choices}

    def _as_mapping(self, schema: Any) -> dict[str, Any]:
        return found if isinstance(found := self._description.resolved(schema), dict) else {}

    def links_pages(self, operation: dict[str, Any]) -> bool:
        resolved = self._description.resolved
        reply = resolved((resolved(operation.get("responses")) or {}).get("200")) or {}
        return "link" in map(str.lower, reply.get("headers") or ())

    def returns(self, operation: dict[str, Any]) -> dict[str, Any]:
        found = []
        for code, reply in self._description.mapping(operation.get("responses") or {}, "Its list of responses").items():
            if code.startswith("2"):
                content = self._content(self._description.mapping(reply, f"Its response {code}").get("content") or {})
                schemas = [media.get("schema", {}) for kind, media in content.items() if "json" in kind]
                found.append(schemas[0] if schemas else {} if content else {"type": "null"})
        if {} in found or all(schema == {"type": "null"} for schema in found):
            return {}  # the document does not say
        return self._replies.whole(found[0] if len(found) == 1 else {"anyOf": found})


def with_headers(returns: dict[str, Any]) -> dict[str, Any]:
    """The schema of a result that holds the reply's headers beside its body."""
    body = {key: value for key, value in returns.items() if key != "$defs"}
    properties = {
        "status": {"type": "integer"},
        "headers": {"type": "object", "additionalProperties": {"type": "string"}},
        "location": {"type": ["string", "null"]},
        "next": {"type": ["string", "null"], "description": "The address of the next page, if there is one."},
        "body": {"anyOf": [body, {"type": "null"}]},
    }
    definitions = {"$defs": returns["$defs"]} if "$defs" in returns else {}
    return {"type": "object", "properties": properties, "required": list(properties), **definitions}


def _property(described: dict[str, Any]) -> Any:
    schema = described.get("schema", {})
    note = {"description": described["description"]} if described.get("description") else {}
    return ({} if schema is True else schema) | note


def _is_structured(schema: dict[str, Any]) -> bool:
    return schema.get("type") in ("object", "array") or "properties" in schema or "allOf" in schema


def _encoded_field(name: str, encoding: dict[str, Any]) -> FormField:
    has_style = encoding.keys() & {"style", "explode", "allowReserved"}
    media_types = tuple(filter(None, map(str.strip, encoding.get("contentType", "").split(","))))
    return FormField(ApiParameter.described(name, "query", encoding) if has_style else None, media_types)


def _form_fields(form: Schema, encoded: dict[str, FormField]) -> dict[str, FormField]:
    fields = dict(encoded)
    for name, schema in form.fields.items():
        item = schema.child(0) if schema.get("items") else None
        branches = [*schema.branches, *(item.branches if item else ())]
        holds_file = any(
            "base64" in it.get("required", ()) and "filename" in it.get("properties", ()) for it in branches
        )
        fields[name] = replace(encoded.get(name) or FormField(), is_file=holds_file)
    return fields

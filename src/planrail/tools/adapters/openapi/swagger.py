"""Says what a Swagger 2 document says, as OpenAPI 3 would. Its schemas and references are read as they stand."""

from typing import Any

from planrail.errors import InputError
from planrail.tools.adapters.openapi.bodies import FORM, JSON, MULTIPART
from planrail.tools.adapters.openapi.document import Description

_NOT_SCHEMA = ("name", "in", "description", "required", "collectionFormat", "allowEmptyValue")
_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def upgraded_top(document: dict[str, Any]) -> dict[str, Any]:
    schemes = document.get("schemes") or ["https"]
    host = f"{'https' if 'https' in schemes else schemes[0]}://{document['host']}" if document.get("host") else ""
    security = {
        name: {"type": "http", "scheme": "basic"} if scheme.get("type") == "basic" else scheme
        for name, scheme in document.get("securityDefinitions", {}).items()
    }
    servers = [{"url": host + document.get("basePath", "")}]
    return {**document, "servers": servers, "components": {"securitySchemes": security}}


def upgraded_operation(description: Description, operation: dict[str, Any]) -> dict[str, Any]:
    """The operation's parameters must be resolved already."""
    consumes, produces = (operation.get(key, description.top.get(key)) or [] for key in ("consumes", "produces"))
    parameters = operation["parameters"]
    made = {**operation, "parameters": [_parameter(it) for it in parameters if it["in"] not in ("body", "formData")]}
    fields = [_parameter(it) for it in parameters if it["in"] == "formData"]
    if bodies := [it for it in parameters if it["in"] == "body"]:
        if fields:
            raise InputError("It has both a body and form fields.")
        content = {kind: {"schema": bodies[-1].get("schema", {})} for kind in consumes or [JSON]}
        made["requestBody"] = {"content": content, "required": bodies[-1].get("required")}
    elif fields:
        made["requestBody"] = _form(fields, consumes)
    made["responses"] = {}
    for code, reply in description.mapping(operation.get("responses") or {}, "Its list of responses").items():
        if code.startswith("2"):
            reply = description.mapping(reply, f"Its response {code}")
            kinds = [kind.replace("*/*", JSON) for kind in produces or [JSON]]
            content = {kind: {"schema": reply["schema"]} for kind in kinds} if reply.get("schema") else {}
            made["responses"][code] = {**reply, "content": content}
    return made


def _parameter(given: dict[str, Any]) -> dict[str, Any]:
    schema = given.get("schema") or {key: value for key, value in given.items() if key not in _NOT_SCHEMA}
    if (separated := given.get("collectionFormat", "csv")) not in (*_STYLES, "csv", "multi"):
        raise InputError(f'Its parameter "{given["name"]}" has the unknown collectionFormat {separated}.')
    if isinstance(items := schema.get("items"), dict) and items.get("type") == "array":
        raise InputError(f'Its parameter "{given["name"]}" is a list of lists, which is not supported.')
    style = {"style": _STYLES[separated]} if separated in _STYLES else {}
    return {**given, "schema": schema, "explode": separated == "multi", **style}


def _form(fields: list[dict[str, Any]], consumes: list[str]) -> dict[str, Any]:
    kinds = [kind.partition(";")[0] for kind in consumes]
    has_file = any(it["schema"].get("type") == "file" for it in fields)
    notes = {it["name"]: {"description": it["description"]} for it in fields if it.get("description")}
    schema = {
        "type": "object",
        "properties": {it["name"]: it["schema"] | notes.get(it["name"], {}) for it in fields},
        "required": [it["name"] for it in fields if it.get("required")],
    }
    encoding = {it["name"]: {key: it[key] for key in ("style", "explode") if key in it} for it in fields}
    kind = MULTIPART if has_file or (MULTIPART in kinds and FORM not in kinds) else FORM
    return {"content": {kind: {"schema": schema, "encoding": encoding}}, "required": bool(schema["required"])}

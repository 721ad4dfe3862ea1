"""Makes a tool of each operation."""

import base64
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field

from planrail import values
from planrail.documents.files import read_document
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError, describe
from planrail.plans.document import Names
from planrail.text import printable, suggest
from planrail.tools.adapters.openapi.document import Schemas, resolved
from planrail.tools.adapters.openapi.requests import FORM, PLACEHOLDER, ApiParameter, Operation
from planrail.tools.context import StepContext
from planrail.tools.tool import Tool

_READS = ("get", "head", "options")
_METHODS = (*_READS, "put", "delete", "post", "patch")
_STYLES = {
    "path": ["simple"],
    "header": ["simple"],
    "cookie": ["form"],
    "query": ["form", "spaceDelimited", "pipeDelimited", "deepObject"],
}
# The specification ignores the first three. The rest would let an argument send the request elsewhere, or as another.
_OUR_HEADERS = re.compile(
    r"(?i)accept|content-type|authorization|host|cookie|content-length|transfer-encoding|idempotency-key"
    r"|x-(http-)?method(-override)?"
)
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)

logger = logging.getLogger("planrail")


class Api(Shape):
    document: str
    url: str | None = None
    credentials: dict[str, str] = Field(default_factory=dict)
    operations: Names = Field(default_factory=list)


def openapi_tools(
    name: str,
    document: str | os.PathLike[str],
    *,
    url: str | None = None,
    credentials: Mapping[str, str] | None = None,
    operations: Iterable[str] = (),
) -> list[Tool[..., Any]]:
    """Tools named `name.operationId`. `credentials` maps the document's security schemes to environment variables."""
    wanted = [operations] if isinstance(operations, str) else list(operations)
    given = {"document": os.fspath(document), "url": url, "credentials": dict(credentials or {}), "operations": wanted}
    settings = validated(Api, given, f'The API "{name}"')
    try:
        return _Reader(name, settings).tools()
    except InputError as error:
        raise InputError(f'The API "{name}": {error.message}', error.hint) from None
    except _MALFORMED as error:
        raise InputError(f"{settings.document} is not valid OpenAPI: {describe(error)}.", "Validate it.") from None


class _Reader:
    def __init__(self, name: str, settings: Api) -> None:
        self._name = name
        self._settings = settings
        self._document = document = read_document(settings.document).value
        if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3."):
            hint = (
                "Convert it from Swagger 2." if "swagger" in str(document)[:10_000] else 'It starts with "openapi: 3".'
            )
            raise InputError(f"{settings.document} is not an OpenAPI 3 document.", hint)
        self._secrets: dict[str, str] = {}
        self._credentials = {key: self._credential(key, variable) for key, variable in settings.credentials.items()}

    def _credential(self, key: str, variable: str) -> tuple[ApiParameter, str]:
        schemes = self._document.get("components", {}).get("securitySchemes", {})
        if key not in schemes and not key.startswith("header:"):
            hint = suggest(key, schemes, 'Name one of its securitySchemes, or write "header:NAME".')
            raise InputError(f'It has no security scheme "{key}".', hint)
        if not (secret := os.environ.get(variable, "").strip()):  # it is not named, in case it is the secret itself
            named = variable if re.fullmatch(r"[A-Z][A-Z0-9_]*", variable) else "an environment variable"
            raise InputError(f'"{key}" needs {named}, which is not set.', "Give the variable's name, and export it.")
        self._secrets[variable] = re.sub(r"(?i)^(bearer|basic|token) +", "", secret)
        scheme = resolved(self._document, schemes.get(key)) or {"type": "apiKey", "in": "header", "name": key[7:]}
        if scheme["type"] == "apiKey":
            return ApiParameter(scheme["name"], scheme["in"]), secret
        kind = scheme["scheme"].lower() if scheme["type"] == "http" else "bearer"
        if scheme["type"] == "mutualTLS" or kind not in ("basic", "bearer"):
            raise InputError(f'The kind of the security scheme "{key}" is not supported.', "Write a @tool for it.")
        if kind == "basic":
            self._secrets[f"{variable}.password"] = secret.partition(":")[2]
            self._secrets[f"{variable}.base64"] = base64.b64encode(secret.encode()).decode()
        token = self._secrets[f"{variable}.base64" if kind == "basic" else variable]
        return ApiParameter("Authorization", "header"), f"{kind.title()} {token}"

    def tools(self) -> list[Tool[..., Any]]:
        found = list(self._operations())
        patterns = self._settings.operations
        for pattern in patterns:
            if not any(fnmatchcase(id, pattern) for id, *_ in found):
                raise InputError(f'No operation matches "{pattern}".', suggest(pattern, [id for id, *_ in found]))
        base = self._base()
        tools = []
        for id, method, path, operation in found:
            if not patterns or any(fnmatchcase(id, pattern) for pattern in patterns):
                try:
                    tools.append(self._tool(id, method, base, path, operation))
                except (InputError, *_MALFORMED) as error:  # the user may not be able to fix it, or need it
                    if id in patterns:
                        raise InputError(f"{id} cannot be a tool. {describe(error)}") from None
                    logger.warning(printable(f'The operation "{self._name}.{id}" is left out. {describe(error)}'))
        if not tools:
            raise InputError(f"{self._settings.document} has no operation that can be a tool.")
        return tools

    def _operations(self) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
        taken: set[str] = set()
        for path, item in (self._document.get("paths") or {}).items():
            try:
                item = resolved(self._document, item) if path.startswith("/") else {}
            except InputError as error:
                logger.warning(printable(f'The path {path} of "{self._name}" is left out. {describe(error)}'))
                continue
            for method in [key for key in item if key in _METHODS]:
                operation = {"servers": item.get("servers"), **item[method]}
                operation["parameters"] = [*item.get("parameters", ()), *operation.get("parameters", ())]
                ids = [
                    re.sub(r"[^\w-]+", "_", str(it)).strip("_")
                    for it in (operation.get("operationId", ""), method + path)
                ]
                id = next((it for it in ids if it and it not in taken), f"{ids[1]}_{len(taken)}")
                taken.add(id)
                yield id, method, path, operation

    def _base(self) -> str:
        server = (self._document.get("servers") or [{"url": ""}])[0]
        defaults = {name: str(it["default"]) for name, it in server.get("variables", {}).items() if "default" in it}
        url = self._settings.url or PLACEHOLDER.sub(
            lambda placeholder: defaults.get(placeholder[1], placeholder[0]), server["url"]
        )
        if not re.fullmatch(r"https?://[^\s/@?#{}]+(/[^\s?#{}]*)?", url):
            raise InputError("It has no usable address.", "Give url, as https://host/path, with no password or query.")
        if self._credentials and not self._settings.url:
            hint = f"Give url yourself. The document says {urlsplit(url).scheme}://{urlsplit(url).netloc}."
            raise InputError("Credentials go only to an address that you have named.", hint)
        return url.rstrip("/")

    def _tool(self, id: str, method: str, base: str, path: str, given: dict[str, Any]) -> Tool[..., Any]:
        if PLACEHOLDER.search(path.partition("#")[0].partition("?")[2]):
            raise InputError("Its path holds a query with a parameter in it.")
        if given["servers"] and given["servers"] != self._document.get("servers") and not self._settings.url:
            raise InputError("It has a server of its own.", "List it as an API of its own, with that url.")
        credentials = self._credentials_for(given)
        media_type, body = self._body(given)
        parameters, schema = self._parameters(given, path, credentials, body)
        operation = Operation(
            method.upper(), base, path, parameters=parameters, media_type=media_type, credentials=credentials
        )

        async def call(planrail_context: StepContext, **arguments: Any) -> Any:
            from planrail.tools.adapters.openapi.sending import send

            return await send(operation.message(arguments, planrail_context.idempotency_key))

        vars(call)["_planrail_secrets"] = self._secrets
        words = [values.as_text(given[key]).strip() for key in ("summary", "description") if given.get(key)]
        return Tool.from_schema(
            call,
            Schemas(self._document, is_reply=False).whole(schema),
            name=f"{self._name}.{id}",
            description="\n\n".join(dict.fromkeys(words)) or f"{method.upper()} {path}",
            returns=Schemas(self._document, is_reply=True).whole(self._returns(given)),
            risk="low" if method in _READS else "high",
            **{"idempotent": True} if method in ("put", "delete") else {},  # type: ignore[arg-type]
            untrusted=True,
            outbound=True,
        )

    def _credentials_for(self, operation: dict[str, Any]) -> dict[ApiParameter, str]:
        """Picks the first of the operation's security alternatives that can be met. If it names none, all are sent."""
        held = self._credentials
        choices = operation.get("security", self._document.get("security"))
        chosen = held if choices is None else next((it for it in choices if it and it.keys() <= held.keys()), {})
        return dict(held[key] for key in held if key in chosen or key.startswith("header:"))

    def _body(self, operation: dict[str, Any]) -> tuple[str | None, dict[str, Any] | None]:
        body = resolved(self._document, operation.get("requestBody"))
        if not (body and body["content"]):
            return None, None
        for pattern in (r"application/([\w.-]+\+)?json\b", r"\*/\*", FORM, r"text/\w"):
            for media_type, media in body["content"].items():
                if re.match(pattern, media_type):
                    sent_as = FORM if pattern == FORM else media_type.replace("*/*", "application/json")
                    return sent_as, {"schema": (media or {}).get("schema", {}), "required": body.get("required")}
        raise InputError(f"Its body is {', '.join(body['content'])}; only JSON, forms and text are supported.")

    def _parameters(
        self, operation: dict[str, Any], path: str, credentials: Iterable[ApiParameter], body: dict[str, Any] | None
    ) -> tuple[dict[str, ApiParameter], dict[str, Any]]:
        listed: dict[tuple[str, str], Any] = {
            ("path", name): {"schema": {"type": "string"}} for name in PLACEHOLDER.findall(path)
        }
        listed |= {
            (it["in"], it["name"]): it for it in (resolved(self._document, it) for it in operation["parameters"])
        }
        ours = {(it.place, it.name.lower()) for it in credentials}
        parameters: dict[str, ApiParameter] = {}
        described = {"body": body} if body else {}
        for (place, name), given in listed.items():
            if (place, name.lower()) in ours or (place == "header" and _OUR_HEADERS.fullmatch(name)):
                continue
            if (style := given.get("style", _STYLES[place][0])) not in _STYLES[place]:
                raise InputError(f'The style {style}, of its parameter "{name}", is not supported.')
            argument = f"{place}_{name}" if name in (*described, "planrail_context") else name
            media = next(iter(given.get("content", {}).values()), None)
            explode = given.get("explode", style == "form")
            parameters[argument] = ApiParameter(name, place, style=style, explode=explode, is_json=bool(media))
            described[argument] = {**given, **(media or {}), "required": place == "path" or given.get("required")}
        properties = {
            name: it.get("schema", {}) | ({"description": it["description"]} if it.get("description") else {})
            for name, it in described.items()
        }
        required = [name for name, it in described.items() if it["required"]]
        return parameters, {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    def _returns(self, operation: dict[str, Any]) -> Any:
        replies = [
            resolved(self._document, it) for code, it in operation.get("responses", {}).items() if code[0] == "2"
        ]
        found = []
        for content in (reply.get("content") or {} for reply in replies):
            schemas = [(media or {}).get("schema", {}) for kind, media in content.items() if "json" in kind]
            if schemas:
                found.append(schemas[0])
            else:
                found.append({} if content else {"type": "null"})
        if {} in found or all(schema == {"type": "null"} for schema in found):
            return {}  # the document does not say
        return found[0] if len(found) == 1 else {"anyOf": found}

"""Makes a tool of each operation."""

import base64
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Unpack
from urllib.parse import urlsplit

from pydantic import Field

from planrail import values
from planrail.documents.shapes import Shape, validated
from planrail.errors import InputError, describe
from planrail.plans.document import Names
from planrail.redaction import without_scheme
from planrail.text import printable, suggest
from planrail.tools.adapters.openapi import swagger
from planrail.tools.adapters.openapi.document import Description
from planrail.tools.adapters.openapi.operations import OperationReader, with_headers
from planrail.tools.adapters.openapi.requests import PLACEHOLDER, READS, Operation
from planrail.tools.adapters.openapi.styles import ApiParameter
from planrail.tools.context import StepContext
from planrail.tools.options import Options, build_spec
from planrail.tools.spec import ToolSpec
from planrail.tools.tool import Tool, ToolOptions

_METHODS = (*READS, "PUT", "DELETE", "POST", "PATCH")
_OTHER_METHODS = ("trace", "query")
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
_MAX_PAGES = 50

logger = logging.getLogger("planrail")


class Api(Shape):
    document: str
    url: str | None = None
    credentials: dict[str, str] = Field(default_factory=dict)
    operations: Names = Field(default_factory=list)
    with_headers: Names = Field(default_factory=list)
    max_pages: int = Field(default=_MAX_PAGES, ge=1)
    root: str | None = None
    json_patch: bool = False


def openapi_tools(
    name: str,
    document: str | os.PathLike[str],
    *,
    url: str | None = None,
    credentials: Mapping[str, str] | None = None,
    operations: Iterable[str] = (),
    with_headers: Iterable[str] = (),
    max_pages: int = _MAX_PAGES,
    root: str | os.PathLike[str] | None = None,
    json_patch: bool = False,
) -> list[Tool[..., Any]]:
    """Tools named `name.operationId`. `credentials` maps the document's security schemes to environment variables."""
    given = {
        "document": os.fspath(document),
        "url": url,
        "credentials": dict(credentials or {}),
        "operations": [operations] if isinstance(operations, str) else list(operations),
        "with_headers": [with_headers] if isinstance(with_headers, str) else list(with_headers),
        "max_pages": max_pages,
        "root": root and os.fspath(root),
        "json_patch": json_patch,
    }
    settings = validated(Api, given, f'The API "{name}"')
    try:
        return _Reader(name, settings).tools()
    except InputError as error:
        raise InputError(f'The API "{name}": {error.message}', error.hint) from None
    except _MALFORMED as error:
        raise InputError(f"{settings.document} is not valid OpenAPI: {describe(error)}.", "Validate it.") from None


class _ApiTool(Tool[..., Any]):
    """Its schemas are checked already, and share their parts with other tools'. They are compiled when first used."""

    def _build_spec(self, parameters: dict[str, Any], options: Options) -> ToolSpec:
        names = {"type": "object", "properties": dict.fromkeys(parameters["properties"], True)}
        spec = build_spec(names | {"additionalProperties": False}, options.model_copy(update={"returns": None}), {})
        return replace(spec, parameters=parameters, returns=options.returns or {})

    def with_options(self, **options: Unpack[ToolOptions]) -> Tool[..., Any]:
        made = super().with_options(**options)
        if "returns" in options:  # the user's, so not checked yet
            return Tool(made._handler.function, made.spec.parameters, made._options)
        return made


class _Listed(NamedTuple):
    id: str
    method: str
    path: str
    item: dict[str, Any]
    operation: dict[str, Any]


class _Reader:
    def __init__(self, name: str, settings: Api) -> None:
        self._name = name
        self._settings = settings
        self._description = Description(settings.document, settings.root)
        top = self._description.top if isinstance(self._description.top, dict) else {}
        self._is_swagger = str(top.get("swagger")) in ("2", "2.0")
        if not (self._is_swagger or str(top.get("openapi")).startswith("3.")):
            hint = 'It must say "openapi: 3.1.0" or the like, or "swagger: 2.0".'
            raise InputError(f"{settings.document} is neither OpenAPI 3 nor Swagger 2.", hint)
        self._document = swagger.upgraded_top(top) if self._is_swagger else top
        self._reader = OperationReader(self._description, offers_json_patch=settings.json_patch)
        self._left_out: list[str] = []
        self._secrets: dict[str, str] = {}
        self._credentials = {key: self._credential(key, variable) for key, variable in settings.credentials.items()}

    def _credential(self, key: str, variable: str) -> tuple[ApiParameter, str]:
        resolved = self._description.resolved
        schemes = resolved(resolved(self._document.get("components", {})).get("securitySchemes", {}))
        if key not in schemes and not key.startswith("header:"):
            hint = suggest(key, schemes, 'Name one of its securitySchemes, or write "header:NAME".')
            raise InputError(f'It has no security scheme "{key}".', hint)
        if not (secret := os.environ.get(variable, "").strip()):  # it is not named, in case it is the secret itself
            named = variable if re.fullmatch(r"[A-Z][A-Z0-9_]*", variable) else "an environment variable"
            raise InputError(f'"{key}" needs {named}, which is not set.', "Give the variable's name, and export it.")
        self._secrets[variable] = without_scheme(secret)
        scheme = resolved(schemes.get(key)) or {"type": "apiKey", "in": "header", "name": key[7:]}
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
        for pattern in (*patterns, *self._settings.with_headers):
            if not any(fnmatchcase(it.id, pattern) for it in found):
                hint = suggest(pattern, [it.id for it in found])
                raise InputError(" ".join([f'No operation matches "{pattern}".', *self._left_out[:1]]), hint)
        base = self._base()
        tools = []
        for it in found:
            if not patterns or _matches(it.id, patterns):
                try:
                    tools.append(self._tool(it, base))
                except (InputError, *_MALFORMED) as error:  # the user may not be able to fix it, or need it
                    if it.id in patterns:
                        raise InputError(f"{it.id} cannot be a tool. {_reason(error)}") from None
                    self._leave_out(f'The operation "{self._name}.{it.id}"', error)
        if not tools:
            message = f"{self._settings.document} has no operation that can be a tool."
            raise InputError(" ".join([message, *self._left_out[:1]]))
        return tools

    def _leave_out(self, what: str, error: BaseException) -> None:
        self._left_out.append(printable(f"{what} is left out. {_reason(error)}"))
        logger.warning(self._left_out[-1])

    def _operations(self) -> Iterator[_Listed]:
        taken: set[str] = set()
        mapping = self._description.mapping
        for path, item in mapping(self._document.get("paths") or {}, "Its list of paths").items():
            if path.startswith("x-"):
                continue
            try:
                if not path.startswith("/"):
                    raise InputError('It does not start with "/".')
                item = mapping(item or {}, "It")
            except InputError as error:
                self._leave_out(f'The path {path} of "{self._name}"', error)
                continue
            methods = [key for key in item if key.upper() in _METHODS or key in _OTHER_METHODS]
            for method in (*methods, *item.get("additionalOperations", ())):
                try:
                    if method.upper() not in _METHODS or method not in item:
                        raise InputError("Its method is not supported.")
                    operation = mapping(item[method], "It")
                except InputError as error:
                    self._leave_out(f'The operation {method.upper()} {path} of "{self._name}"', error)
                    continue
                ids = [
                    re.sub(r"[^\w-]+", "_", str(it)).strip("_")
                    for it in (operation.get("operationId", ""), method + path)
                ]
                id = next((it for it in ids if it and it not in taken), f"{ids[1]}_{len(taken)}")
                taken.add(id)
                yield _Listed(id, method.upper(), path, item, operation)

    def _base(self) -> str:
        url = self._settings.url or next(iter(_addresses(self._document)), "")
        if not re.fullmatch(r"https?://[^\s/@?#{}]+(/[^\s?#{}]*)?", url):
            raise InputError("It has no usable address.", "Give url, as https://host/path, with no password or query.")
        if self._credentials and not self._settings.url:
            hint = f"Give url yourself. The document says {urlsplit(url).scheme}://{urlsplit(url).netloc}."
            raise InputError("Credentials go only to an address that you have named.", hint)
        return url.rstrip("/")

    def _tool(self, listed: _Listed, base: str) -> Tool[..., Any]:
        id, method, path, item, given = listed
        if PLACEHOLDER.search(path.partition("#")[0].partition("?")[2]):
            raise InputError("Its path holds a query with a parameter in it.")
        own, usual = _addresses(given) or _addresses(item), _addresses(self._document)
        if own and base not in own and base in usual and not set(own) & set(usual):
            raise InputError(f"It has a server of its own, {own[0]}.", "List it as an API of its own, with that url.")
        given = {**given, "parameters": [*self._parameters(item), *self._parameters(given)]}
        if self._is_swagger:
            given = swagger.upgraded_operation(self._description, given)
        credentials = self._credentials_for(given)
        parameters, body, schema = self._reader.arguments(method, path, given, credentials)
        operation = Operation(method, base, path, parameters, body, credentials)
        returns = self._reader.returns(given)
        max_pages, has_headers = self._settings.max_pages, _matches(id, self._settings.with_headers)

        def is_default(name: str, value: Any) -> bool:
            return name not in schema["required"] and schema["properties"].get(name, {}).get("default", ...) == value

        async def call(planrail_context: StepContext, **arguments: Any) -> Any:
            from planrail.tools.adapters.openapi import results

            # The gate has seen each default, since the server will apply it. Sending one could change the request.
            sent = {
                name: value
                for name, value in arguments.items()
                if name in planrail_context._given or not is_default(name, value)
            }
            return await results.call(
                operation, sent, planrail_context, returns=returns, max_pages=max_pages, with_headers=has_headers
            )

        vars(call)["_planrail_secrets"] = self._secrets
        words = [self._description.resolved(given.get(key)) for key in ("summary", "description")]
        if method == "GET" and not has_headers and self._reader.links_pages(given):
            words.append("Given a page's position or size, it returns only that page. Omit both for the whole list.")
        options = Options(
            name=f"{self._name}.{id}",
            description="\n\n".join({values.as_text(it).strip(): 0 for it in words if it}) or f"{method} {path}",
            returns=with_headers(returns) if has_headers else returns,
            risk="low" if method in READS else "high",
            idempotent=True if method in ("PUT", "DELETE") else None,
            untrusted=True,
            outbound=True,
        )
        return _ApiTool(call, schema, options)

    def _parameters(self, owner: dict[str, Any]) -> list[dict[str, Any]]:
        listed = self._description.resolved(owner.get("parameters")) or []
        return [self._description.mapping(it, "One of its parameters") for it in listed]

    def _credentials_for(self, operation: dict[str, Any]) -> dict[ApiParameter, str]:
        """Picks the first of the operation's security alternatives that can be met. If it names none, all are sent."""
        held = self._credentials
        choices = operation.get("security", self._document.get("security"))
        chosen = held if choices is None else next((it for it in choices if it and it.keys() <= held.keys()), {})
        return dict(held[key] for key in held if key in chosen or key.startswith("header:"))


def _matches(id: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(id, pattern) for pattern in patterns)


def _addresses(owner: dict[str, Any]) -> list[str]:
    """The servers that a document, a path or an operation lists, with the defaults of their variables."""
    return [_address(server) for server in owner.get("servers") or ()]


def _address(server: dict[str, Any]) -> str:
    defaults = {name: str(it["default"]) for name, it in server.get("variables", {}).items() if "default" in it}
    return PLACEHOLDER.sub(lambda placeholder: defaults.get(placeholder[1], placeholder[0]), server["url"]).rstrip("/")


def _reason(error: BaseException) -> str:
    if isinstance(error, InputError):
        return f"{error.message} {error.hint or ''}".strip()
    return f"It is not valid OpenAPI: {f'{error} is missing' if isinstance(error, KeyError) else describe(error)}."

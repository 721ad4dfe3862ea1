"""An MCP server that offers the configured tools as they are, and takes each call through a conversation."""

import contextlib
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any, Protocol

from mcp import types
from mcp.server.lowlevel import Server

from planrail import values
from planrail.core.conversation.outcome import CallOutcome
from planrail.errors import InputError, PlanrailError
from planrail.runtime.conversations.conversation import Conversation, call_in
from planrail.runtime.conversations.engine import ConversationEngine
from planrail.server.errors import as_api_error
from planrail.text import printable, shorten, suggest
from planrail.tools.adapters.mcp import Relay, listing_of, relay
from planrail.tools.adapters.mcp.results import reply_for
from planrail.tools.agent_tools import is_an_agents
from planrail.tools.context import Principal
from planrail.tools.tool import Tool

_INSTRUCTIONS = (
    "Some calls wait for a person's approval, which you cannot give. Then tell your user what is waiting and where to "
    "approve it, and make the same call again once they have. It runs once."
)


class Client(Protocol):
    """How a transport knows the client behind a request."""

    def principal(self, context: Any) -> Principal: ...
    def conversation(self, context: Any) -> AbstractContextManager[Conversation]: ...
    def where_to_answer(self, context: Any, request: str, is_approval: bool) -> str: ...


def offered_names(engine: ConversationEngine) -> dict[str, Tool[..., Any]]:
    """Each tool under its own name, or as `server_tool` where two share one."""
    named = [(*_source_and_name(tool), tool) for tool in engine.catalog if not is_an_agents(tool)]
    uses = Counter(name for _, name, _ in named)
    offered: dict[str, Tool[..., Any]] = {}
    for source, name, tool in named:
        full = f"{source}_{name}" if source and uses[name] > 1 else name
        if (other := offered.setdefault(full, tool)) is not tool:
            raise InputError(f'{other.name} and {tool.name} would both be offered as "{full}".', "Rename a server.")
    return offered


def _source_and_name(tool: Tool[..., Any]) -> tuple[str, str]:
    if listing := listing_of(tool):
        return listing.server.replace(" ", "_"), listing.tool.name
    source, _, name = tool.name.partition(".")
    return (source, name) if name else ("", source)


def create_proxy(engine: ConversationEngine, client: Client, wait: float) -> Server[Any]:
    """Make it once the runtime is open, since only then are the servers' tools known."""
    offered, scrub = offered_names(engine), engine.config.secrets.scrub

    def visible(context: Any) -> dict[str, Tool[..., Any]]:
        allowed = set(engine.visible_tools(client.principal(context)))
        return {name: tool for name, tool in offered.items() if tool.name in allowed}

    async def list_tools(context: Any, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(name, tool) for name, tool in visible(context).items()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := offered.get(params.name)) is None:
            return _error(
                f'There is no tool "{shorten(printable(params.name), 60)}". {suggest(params.name, visible(context))}'
            )
        relay.set(upstream := Relay(context.session.report_progress, scrub))
        try:
            with client.conversation(context) as conversation:
                # MCP gives a retry a new id, so calls have no keys. A server is told of a cancellation at once.
                grace = 0 if listing_of(tool) else None
                outcome = await call_in(conversation, tool.name, params.arguments or {}, None, wait, grace)
        except PlanrailError as error:
            return _error(str(as_api_error(error)))
        message = (outcome.message or "").replace(tool.name, params.name)
        if request := outcome.request:
            message += f" Tell your user: {client.where_to_answer(context, request.id, request.kind == 'approval')}"
        return _result(outcome, message, upstream, scrub, tool)

    return Server(
        "planrail",
        version=version("planrail"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _listed(name: str, tool: Tool[..., Any]) -> types.Tool:
    spec = tool.spec
    if listing := listing_of(tool):
        theirs: types.Tool = listing.tool.model_copy(update={"name": name, "description": spec.description or None})
        return theirs
    hints = types.ToolAnnotations(read_only_hint=not spec.has_side_effects, idempotent_hint=spec.idempotent)
    schema = {**spec.parameters, "type": "object"}
    return types.Tool(name=name, description=spec.description or None, input_schema=schema, annotations=hints)


def _result(
    outcome: CallOutcome, message: str, upstream: Relay, scrub: Callable[[Any], Any], tool: Tool[..., Any]
) -> types.CallToolResult:
    """A server's own reply goes back whole, with any news of Planrail's after it."""
    reply, has_succeeded = upstream.reply, outcome.state == "succeeded"
    if reply is not None and outcome.state in ("succeeded", "failed") and bool(reply.get("isError")) != has_succeeded:
        result = types.CallToolResult.model_validate(scrub(reply))
        if not has_succeeded:  # the server has said why
            message = "It may have taken effect before it failed." if outcome.in_doubt else ""
    elif has_succeeded:
        structured = outcome.result if isinstance(outcome.result, dict) else None
        listing = listing_of(tool)
        if structured is None and listing and listing.tool.output_schema:  # a client refuses a success without one
            return _error(message)
        result = types.CallToolResult(content=[_text(values.as_text(outcome.result))], structured_content=structured)
        if listing:
            with contextlib.suppress(ValueError):  # JSON of the tool's own that only looks like content blocks
                result = types.CallToolResult.model_validate(reply_for(outcome.result))
    else:
        return _error(message)
    if message:
        result.content.append(_text(message))
    return result


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(text)], is_error=True)


class StdioClient:
    """The one client that started this process."""

    def __init__(
        self, engine: ConversationEngine, principal: Principal, id: str, store_flag: str, console: str | None
    ) -> None:
        self._principal, self._store_flag, self._console = principal, store_flag, console
        self._conversation = Conversation(engine, id, principal, None)

    def principal(self, context: Any) -> Principal:
        return self._principal

    def conversation(self, context: Any) -> AbstractContextManager[Conversation]:
        return contextlib.nullcontext(self._conversation)

    def where_to_answer(self, context: Any, request: str, is_approval: bool) -> str:
        if self._console:
            return in_the_console(self._console, request)
        command = f"approve {request} --as NAME" if is_approval else f"resolve {request} --happened (or --not-happened)"
        return (
            f"a person answers it in a terminal, with: planrail {command}{self._store_flag}. Never run that yourself."
        )


def in_the_console(address: str, request: str) -> str:
    return f"a person answers it at {address.rstrip('/')}/#/requests/{request}"

"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Guard(...)], checkpointer=saver)`."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, create_model

from planrail import values
from planrail.core.view import Request
from planrail.errors import require
from planrail.integrations.exchange import Framework, Handled, Signal, Stored, is_after_a_lost_reply
from planrail.integrations.guard import (
    PLAN_DESCRIPTION,
    PLAN_SCHEMA,
    PLAN_TOOL,
    AgentCall,
    BaseGuard,
    Reply,
    Resumed,
    pause_payload,
    requests_in,
)
from planrail.integrations.loading import catalog_tool
from planrail.tools.agent_tools import Definition
from planrail.tools.context import StepContext
from planrail.tools.failures import ReportedFailure
from planrail.tools.foreign import Validated, Validator
from planrail.tools.tool import Tool

require("langchain.agents", "langchain")

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    message_to_dict,
    messages_from_dict,
)
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import tool as as_langchain_tool
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

__all__ = ["Guard", "load_tools"]

_MESSAGE = "planrail:message"  # marks a message inside a stored Command


class Guard(BaseGuard, AgentMiddleware[Any, Any]):
    """Takes each tool call of an agent through Planrail's gate, in the conversation of the run's `thread_id`.

    List it last among the middleware. In a graph of your own: `ToolNode(tools, wrap_tool_call=guard.wrap_tool_call)`.
    """

    @property
    def tools(self) -> list[BaseTool]:  # type: ignore[override]
        plan_tool = StructuredTool(name=PLAN_TOOL, description=PLAN_DESCRIPTION, args_schema=PLAN_SCHEMA)
        return [plan_tool] if self._has_plan_tool else []

    def requests(self, result: Any) -> list[Request]:
        """Those that a paused graph waits for. It takes what `invoke` or `get_state` gave, or a streamed update."""
        paused = result.get("__interrupt__") if isinstance(result, Mapping) else getattr(result, "interrupts", ())
        return requests_in(each.value for each in paused or ())

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if request.tool is None:
            return handler(request)  # which tells the model that there is no such tool

        def run(given: Validated) -> Any:
            with _Watch(request, given) as watch:
                watch.output = handler(watch.request)
            return watch.output

        call = _agent_call(request, request.tool)
        reply = self._guarded(call, run)
        if resumed := self._resumed(reply):
            reply = self._guarded(call, run, resumed)
        return self._respond(request, reply)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if request.tool is None:
            return await handler(request)

        async def run(given: Validated) -> Any:
            with _Watch(request, given) as watch:
                watch.output = await handler(watch.request)
            return watch.output

        call = _agent_call(request, request.tool)
        reply = await self._guarded_async(call, run)
        if resumed := self._resumed(reply):
            reply = await self._guarded_async(call, run, resumed)
        return self._respond(request, reply)

    def _resumed(self, reply: Reply) -> Resumed | None:
        """The hook starts from its top at each resume, and `interrupt` then gives every answer so far, in order."""
        if not (self._approver and self._pauses and reply.outcome and (request := reply.outcome.request)):
            return None
        answers = []
        with contextlib.suppress(GraphInterrupt):
            while request.id not in reply.opened:
                answers.append(interrupt(pause_payload(reply.outcome)))
        if not answers:
            return None
        if isinstance(last := answers[-1], dict) and isinstance(last.get("edits"), dict):
            return Resumed(edits=last["edits"], times=len(answers))
        return Resumed(last, times=len(answers)) if isinstance(last, bool) else None

    def _respond(self, request: ToolCallRequest, reply: Reply) -> Any:
        if reply.is_own_error:
            return reply.raise_own_error()
        outcome, call = reply.outcome, request.tool_call
        assert outcome
        while outcome.state == "waiting_human" and self._pauses:
            interrupt(pause_payload(outcome))  # it returns for each earlier resume, none of which has answered this
        if outcome.state != "succeeded":
            return ToolMessage(outcome.message or "", name=call["name"], tool_call_id=call["id"], status="error")
        output = reply.output if reply.has_output else _restore(reply.stored or Stored(None), call["name"], call["id"])
        return _with_note(output, outcome.message) if outcome.message else output


class _Watch(BaseCallbackHandler):
    """Runs a copy of the tool that reports its own exception, whichever layer then makes a message of it."""

    raise_error = run_inline = True
    ignore_llm = ignore_chain = ignore_retriever = ignore_chat_model = True

    def __init__(self, request: ToolCallRequest, given: Validated) -> None:
        assert request.tool
        tool = request.tool
        self.output: Any = None
        self._error: BaseException | None = None
        self._has_started = False
        callbacks = tool.callbacks
        if isinstance(callbacks, list) or callbacks is None:
            callbacks = [*(callbacks or ()), self]
        else:
            callbacks = callbacks.copy()
            callbacks.add_handler(self, inherit=False)
        changes = {name: self._noting(getattr(tool, name)) for name in ("handle_tool_error", "handle_validation_error")}
        self.request = replace(
            request,
            tool=tool.model_copy(update={"callbacks": callbacks, **changes}),
            tool_call={**request.tool_call, "args": given.given},
        )

    def _noting(self, handling: Any) -> Any:
        def note(error: Exception) -> Any:
            self._error = error
            if handling is True:
                return str(error) if isinstance(error, ToolException) else "Tool input validation error"
            return handling if isinstance(handling, str) else handling(error)

        return note if handling else handling

    def on_tool_start(self, *_: Any, **__: Any) -> None:
        if self._error and _signal(self._error) != "retry":  # a middleware inside the guard is trying it again
            raise self._error
        self._error = None

    def on_tool_error(self, error: BaseException, **_: Any) -> None:
        self._error = error

    def __enter__(self) -> "_Watch":
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _trace: object) -> None:
        if raised is None and self._error is None and getattr(self.output, "status", None) == "error":
            self._error = ReportedFailure(self.output.text)
        if raised is None and self._error:
            raise Handled(self._error, self.output)


def _agent_call(request: ToolCallRequest, tool: BaseTool) -> AgentCall:
    state, runtime, call = request.state, request.runtime, request.tool_call
    messages = (
        state
        if isinstance(state, list)
        else state.get("messages", [])
        if isinstance(state, Mapping)
        else getattr(state, "messages", [])
    )
    place = next((at for at in range(len(messages) - 1, -1, -1) if isinstance(messages[at], AIMessage)), len(messages))
    thread = runtime.config.get("configurable", {}).get("thread_id")
    return AgentCall(
        definition=_definition(tool),
        arguments=call["args"],
        framework=Framework(_validator(tool), None, _store, _signal_of_a_server if _is_mcp(tool) else _signal),
        context=runtime,
        deps=runtime.context,
        conversation=None if thread is None else str(thread),
        position=f"{place}:{call['id']}",
        messages=_user_messages(messages, place),
        others=lambda: map(_definition, runtime.tools),
    )


def _user_messages(messages: list[Any], before: int) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    for place in range(before - 1, -1, -1):
        if isinstance(messages[place], HumanMessage):
            found.insert(0, (place, str(messages[place].text)))
        elif found and isinstance(messages[place], ToolMessage):
            break
    return found


def _model_of(tool: BaseTool) -> type[BaseModel] | None:
    model = tool.args_schema
    return model if isinstance(model, type) and issubclass(model, BaseModel) else None


def _definition(tool: BaseTool) -> Definition:
    schema: Any = tool.tool_call_schema if tool.args_schema else {}  # without the arguments that LangChain injects
    if not isinstance(schema, dict):
        schema = schema.model_json_schema() if _model_of(tool) else schema.schema()
    return Definition(tool.name, tool.description, {"type": "object", **schema}, _model_of(tool) is not None)


def _validator(tool: BaseTool) -> Validator | None:
    if (model := _model_of(tool)) is None:
        return None
    offered: Any = tool.tool_call_schema
    names = tuple(offered.model_fields)
    own = _without_injected(model, names)

    def validate(given: dict[str, Any]) -> dict[str, Any]:
        validated = own.model_validate(
            {key: value for key, value in given.items() if key in names or key not in model.model_fields}
        )
        return {name: getattr(validated, name) for name in names}

    return validate


@lru_cache(maxsize=1024)
def _without_injected(model: type[BaseModel], offered: tuple[str, ...]) -> type[BaseModel]:
    """The tool's own model, since the one that is offered to the language model has lost its validators."""
    injected: dict[str, Any] = {name: (Any, None) for name in model.model_fields if name not in offered}
    return create_model(model.__name__, __base__=model, **injected) if injected else model


def _signal(error: BaseException) -> Signal | None:
    if isinstance(error, GraphBubbleUp):
        return "pause" if isinstance(error, GraphInterrupt) else "reported"
    return "retry" if isinstance(error, ToolException) and not is_after_a_lost_reply(error) else None


def _signal_of_a_server(error: BaseException) -> Signal | None:
    """Every error of an MCP server's comes as a ToolException, and the server may have acted first."""
    signal = _signal(error)
    return "reported" if signal == "retry" else signal


def _is_mcp(tool: BaseTool) -> bool:
    return "mcp" in getattr(getattr(tool, "coroutine", None), "__module__", "")


def _store(output: Any) -> Stored:
    if isinstance(output, ToolMessage):
        result = values.structured(output.content) if isinstance(output.content, str) else output.content
        return Stored(result, {"content": output.content, "artifact": _packed(output.artifact)})
    reply = next((message for message in _tool_messages(output)), None)
    return Stored(_store(reply).result if reply else None, {"output": _packed(output)})


def _packed(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return {_MESSAGE: message_to_dict(value)}
    if isinstance(value, Command):
        return {"planrail:command": _packed({"update": value.update, "goto": value.goto, "graph": value.graph})}
    if isinstance(value, dict):
        return {key: _packed(part) for key, part in value.items()}
    return [*map(_packed, value)] if isinstance(value, list | tuple) else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict) and _MESSAGE in value:
        return messages_from_dict([value[_MESSAGE]])[0]
    if isinstance(value, dict) and "planrail:command" in value:
        return Command(**_unpacked(value["planrail:command"]))
    if isinstance(value, dict):
        return {key: _unpacked(part) for key, part in value.items()}
    return [*map(_unpacked, value)] if isinstance(value, list) else value


def _tool_messages(output: Any) -> Iterator[ToolMessage]:
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from _tool_messages(output.update)
    elif isinstance(output, dict | list):
        for part in output.values() if isinstance(output, dict) else output:
            yield from _tool_messages(part)


def _restore(stored: Stored, name: str, id: str | None) -> Any:
    result, envelope = stored
    if envelope is None:
        return ToolMessage(values.as_text(result), name=name, tool_call_id=id)
    if "output" not in envelope:
        return ToolMessage(envelope["content"], artifact=_unpacked(envelope["artifact"]), name=name, tool_call_id=id)
    output = _unpacked(envelope["output"])
    for message in _tool_messages(output):
        message.tool_call_id = id or message.tool_call_id
    return output


def _with_note(output: Any, note: str) -> Any:
    if message := next(_tool_messages(output), None):
        content = message.content
        message.content = (
            f"{content}\n\n{note}" if isinstance(content, str) else [*content, {"type": "text", "text": note}]
        )
    return output


def load_tools(tools: Iterable[BaseTool | Callable[..., Any]]) -> list[Tool[..., Any]]:
    """LangChain tools, or functions, as tools for a catalog. Each is `high` until it has options."""
    return [_loaded(it if isinstance(it, BaseTool) else as_langchain_tool(it)) for it in tools]


def _loaded(theirs: BaseTool) -> Tool[..., Any]:
    raising = theirs.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    async def run(given: Validated, context: StepContext) -> Any:
        return await raising.ainvoke(given.given)

    return catalog_tool(
        _definition(theirs), _validator(theirs), run, _signal_of_a_server if _is_mcp(theirs) else _signal
    )

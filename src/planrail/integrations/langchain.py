"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Guard(...)], checkpointer=saver)`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, create_model

from planrail.core.view import Request
from planrail.errors import require
from planrail.integrations.exchange import Framework, Handled, Stored
from planrail.integrations.guard import AgentCall, BaseGuard, Reply, requests_in
from planrail.integrations.loading import catalog_tool
from planrail.integrations.plan_tool import PLAN_DESCRIPTION, PLAN_SCHEMA, PLAN_TOOL
from planrail.integrations.signals import Signal, is_after_a_lost_reply, of_a_server
from planrail.tools.agent_tools import Definition
from planrail.tools.context import StepContext
from planrail.tools.failures import ReportedFailure
from planrail.tools.foreign import Json, Validated, Validator, fields_of
from planrail.tools.tool import Tool

require("langchain.agents", "langchain")

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import tool as as_langchain_tool
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest

from planrail.integrations._langchain_results import restore, store, with_note
from planrail.integrations._langgraph_pauses import Pauses

__all__ = ["Guard", "load_tools"]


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
        resumed = Pauses(request.runtime).take_answer()

        def run(given: Validated) -> Any:
            with _Watch(request, given) as watch:
                watch.output = handler(watch.request)
            return watch.output

        return self._respond(request, self._guarded(_agent_call(request, request.tool), run, resumed))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if request.tool is None:
            return await handler(request)

        async def run(given: Validated) -> Any:
            with _Watch(request, given) as watch:
                watch.output = await handler(watch.request)
            return watch.output

        pauses = Pauses(request.runtime)
        with pauses.counted():
            resumed = await pauses.take_answer_async()
            reply = await self._guarded_async(_agent_call(request, request.tool), run, resumed)
        if reply.outcome and reply.outcome.state == "waiting_human":
            await pauses.until_others_end()
        return self._respond(request, reply)

    def _respond(self, request: ToolCallRequest, reply: Reply) -> Any:
        if reply.is_own_error:
            return reply.raise_own_error()
        outcome, call = reply.outcome, request.tool_call
        assert outcome
        if outcome.state == "waiting_human" and self._pauses:
            Pauses(request.runtime).pause(outcome)
        if outcome.state != "succeeded":
            return ToolMessage(outcome.message or "", name=call["name"], tool_call_id=call["id"], status="error")
        output = reply.output if reply.has_output else restore(reply.stored or Stored(None), call["name"], call["id"])
        return with_note(output, outcome.message) if outcome.message else output


class _Watch(BaseCallbackHandler):
    """Runs a copy of the tool that reports its own exception, whichever layer then makes a message of it."""

    raise_error = run_inline = True
    ignore_llm = ignore_chain = ignore_retriever = ignore_chat_model = True

    def __init__(self, request: ToolCallRequest, given: Validated) -> None:
        assert request.tool
        tool = request.tool
        self.output: Any = None
        self._error: BaseException | None = None
        callbacks = tool.callbacks
        if isinstance(callbacks, list) or callbacks is None:
            callbacks = [*(callbacks or ()), self]
        else:
            callbacks = callbacks.copy()
            callbacks.add_handler(self, inherit=False)
        changes = {name: self._noting(getattr(tool, name)) for name in ("handle_tool_error", "handle_validation_error")}
        self.request = replace(
            request,
            tool=_copy_of(tool, callbacks=callbacks, **changes),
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
    messages = _messages_in(state)
    place = next((at for at in range(len(messages) - 1, -1, -1) if isinstance(messages[at], AIMessage)), len(messages))
    thread = runtime.config.get("configurable", {}).get("thread_id")
    return AgentCall(
        definition=_definition(tool),
        arguments=call["args"],
        framework=Framework(_validator(tool), None, store, _signal_of(tool)),
        context=runtime,
        deps=runtime.context,
        conversation=None if thread is None else str(thread),
        position=f"{place}:{call['id']}",
        messages=_user_messages(messages, place),
        others=lambda: [(_definition(it), _validator(it)) for it in runtime.tools],
    )


def _messages_in(state: Any) -> list[Any]:
    if isinstance(state, list):
        return state
    messages: list[Any] = state.get("messages", []) if isinstance(state, Mapping) else getattr(state, "messages", [])
    return messages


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
    injected = model.model_fields.keys() - names

    def objects_of(given: Json) -> Json:
        validated = own.model_validate({name: value for name, value in given.items() if name not in injected})
        made = {name: value for name, value in fields_of(validated, given).items() if name not in injected}
        return made | {name: given[name] for name in injected & given.keys()}

    return Validator(objects_of)


@lru_cache(maxsize=1024)
def _without_injected(model: type[BaseModel], offered: tuple[str, ...]) -> type[BaseModel]:
    """The tool's own model, since the one that is offered to the language model has lost its validators."""
    injected: dict[str, Any] = {name: (Any, None) for name in model.model_fields if name not in offered}
    return create_model(model.__name__, __base__=model, **injected) if injected else model


def _signal(error: BaseException) -> Signal | None:
    if isinstance(error, GraphBubbleUp):
        return "pause" if isinstance(error, GraphInterrupt) else "reported"
    return "retry" if isinstance(error, ToolException) and not is_after_a_lost_reply(error) else None


def _signal_of(tool: BaseTool) -> Callable[[BaseException], Signal | None]:
    is_mcp = "mcp" in getattr(getattr(tool, "coroutine", None), "__module__", "")
    return of_a_server(_signal) if is_mcp else _signal


def _copy_of(tool: BaseTool, **changes: Any) -> BaseTool:
    """Its code still runs on the original, which may keep state."""
    copy = tool.model_copy(update=changes)
    vars(copy).update(_run=tool._run, _arun=tool._arun)
    return copy


def load_tools(tools: Iterable[BaseTool | Callable[..., Any]]) -> list[Tool[..., Any]]:
    """LangChain tools, or functions, as tools for a catalog. Each is `high` until it has options."""
    return [_loaded(it if isinstance(it, BaseTool) else as_langchain_tool(it)) for it in tools]


def _loaded(theirs: BaseTool) -> Tool[..., Any]:
    raising = _copy_of(theirs, handle_tool_error=False, handle_validation_error=False)

    async def run(given: Validated, context: StepContext) -> Any:
        return await raising.ainvoke(given.given)

    return catalog_tool(_definition(theirs), _validator(theirs), run, _signal_of(theirs))

"""Pydantic AI: `Agent(model, tools=[...], capabilities=[Guard(...)], output_type=[str, DeferredToolRequests])`."""

import inspect
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import pydantic_ai
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    RunUsage,
    ToolDefinition,
    ToolReturn,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from planrail import values
from planrail.core.view import Request
from planrail.errors import InputError
from planrail.integrations.exchange import Framework, Stored
from planrail.integrations.guard import AgentCall, BaseGuard, Reply, Resumed, pause_payload, requests_in
from planrail.integrations.loading import catalog_tool
from planrail.integrations.plan_tool import PLAN_DESCRIPTION, PLAN_SCHEMA, PLAN_TOOL
from planrail.integrations.signals import Signal, is_after_a_lost_reply, of_a_server
from planrail.tools.agent_tools import Definition
from planrail.tools.context import StepContext
from planrail.tools.foreign import Json, Validated, Validator, recorded_form
from planrail.tools.tool import Tool

__all__ = ["Guard", "load_tools"]

_OWN_KINDS = ("tool-search", "capability-load")  # the framework's tools for finding other tools
_ACCEPTS_ANYTHING = ("any", "dict[str,any]")  # the titles of the validators of tools that have only a JSON Schema

_call_part: ContextVar[ToolCallPart] = ContextVar("planrail_call_part")


class Guard(BaseGuard, AbstractCapability[Any]):
    """Takes each tool call of an agent through Planrail's gate, in the conversation of the run's `conversation_id`."""

    __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def requests(self, result: Any) -> list[Request]:
        """Those that a paused run waits for. It takes the run's result, or its `DeferredToolRequests`."""
        paused = getattr(result, "output", result)
        return requests_in(paused.metadata.values()) if isinstance(paused, DeferredToolRequests) else []

    def get_toolset(self) -> AbstractToolset[Any] | None:
        if not self._has_plan_tool:
            return None
        return FunctionToolset([pydantic_ai.Tool.from_schema(_never_called, PLAN_TOOL, PLAN_DESCRIPTION, PLAN_SCHEMA)])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """The gate is here and not in a hook, since only here are the final arguments and the tool's own exception."""
        return _GuardedToolset(toolset, self)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        token = _call_part.set(call)
        try:
            return await handler(args)
        finally:
            _call_part.reset(token)


def _never_called(**plan: Any) -> None:
    raise NotImplementedError


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: Guard

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if tool.tool_def.tool_kind in _OWN_KINDS:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def run(given: Validated) -> Any:
            if tool.args_validator_func and given.objects is not tool_args:  # noqa: SIM102
                if inspect.isawaitable(checked := tool.args_validator_func(ctx, **given.objects)):
                    await checked
            return await self.wrapped.call_tool(name, given.objects, ctx, tool)

        call, resumed = self._agent_call(name, tool_args, ctx, tool)
        return self._respond(ctx, await self.guard._guarded_async(call, run, resumed))

    def _agent_call(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> tuple[AgentCall, Resumed | None]:
        part, (place, written) = _call_part.get(None), _find_call(ctx.messages, ctx.tool_call_id)
        if part and part.tool_call_id != ctx.tool_call_id:  # that of a tool which has called this one
            part = None
        validator = _validator(tool.args_validator, tool.tool_def.parameters_json_schema, ctx.validation_context)
        offered = validator.offered if validator else ()
        given = part.args_as_dict() if validator and part else recorded_form({}, tool_args, offered)
        validated = Validated(given, tool_args, recorded_form(given, tool_args, offered)) if validator else None
        resumed = None
        if ctx.tool_call_approved and self.guard._approver:
            resumed = Resumed(next((it.id for it in requests_in([ctx.tool_call_metadata])), None))
            if written and part and (before := written.args_as_dict()) != part.args_as_dict():
                edits = _edits(before, given, validated)
                given, resumed = (given, None) if edits is None else (before, resumed._replace(edits=edits))
        call = AgentCall(
            definition=_definition(name, tool),
            arguments=given,
            framework=Framework(validator, validated, _store, of_a_server(_signal) if _is_mcp(tool) else _signal),
            context=ctx,
            deps=ctx.deps,
            conversation=ctx.conversation_id,
            position=f"{place}:{ctx.tool_call_id}",
            messages=_user_messages(ctx.messages, place),
            others=lambda: _all_tools(ctx),
        )
        return call, resumed

    def _respond(self, ctx: RunContext[Any], reply: Reply) -> Any:
        if reply.is_own_error:
            return reply.raise_own_error()
        outcome = reply.outcome
        assert outcome
        if outcome.state == "waiting_human" and self.guard._pauses:
            raise ApprovalRequired(pause_payload(outcome))
        if outcome.state != "succeeded":
            raise pydantic_ai.ToolFailed(outcome.message or "")
        output = reply.output if reply.has_output else _restore(reply.stored or Stored(None))
        return _with_note(output, outcome.message, ctx) if outcome.message else output


def _definition(name: str, tool: ToolsetTool[Any]) -> Definition:
    validates = getattr(tool.args_validator, "title", "") not in _ACCEPTS_ANYTHING
    return Definition(name, tool.tool_def.description or "", tool.tool_def.parameters_json_schema, validates)


def _validator(theirs: Any, schema: dict[str, Any], context: Any = None) -> Validator | None:
    if getattr(theirs, "title", "") in _ACCEPTS_ANYTHING:
        return None
    offered = tuple(schema.get("properties", ()))
    return Validator(lambda given: theirs.validate_json(values.dumps(given), context=context), offered)


def _all_tools(ctx: RunContext[Any]) -> Iterator[tuple[Definition, Validator | None]]:
    for name, tool in ((ctx.tool_manager and ctx.tool_manager.tools) or {}).items():
        if tool.tool_def.kind != "output":
            schema = tool.tool_def.parameters_json_schema
            yield _definition(name, tool), _validator(tool.args_validator, schema, ctx.validation_context)


def _edits(written: Json, given: Json, validated: Validated | None) -> Json | None:
    """Those of `override_args`. None if they drop an argument that has no default, which no edit can do."""
    defaults = validated.recorded if validated else {}
    if not (dropped := written.keys() - given.keys()) <= defaults.keys():
        return None
    changed = {name: value for name, value in given.items() if name not in written or written[name] != value}
    return changed | {name: defaults[name] for name in dropped}


def _find_call(messages: list[ModelMessage], id: str | None) -> tuple[int, ToolCallPart | None]:
    """The latest, since providers use an id again."""
    for place in range(len(messages) - 1, -1, -1):
        if isinstance(message := messages[place], ModelResponse):
            parts = (part for part in message.parts if isinstance(part, ToolCallPart) and part.tool_call_id == id)
            return place, next(parts, None)
    return len(messages), None


def _user_messages(messages: list[ModelMessage], before: int) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    for place in range(min(before, len(messages)) - 1, -1, -1):
        parts = messages[place].parts
        if any(isinstance(part, ToolReturnPart) for part in parts):  # a prompt beside one may be a tool's own content
            if found:
                break
        elif texts := [_text(part.content) for part in parts if isinstance(part, UserPromptPart)]:
            found.insert(0, (place, "\n".join(texts)))
    return found


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(part for part in content if isinstance(part, str))


def _signal(error: BaseException) -> Signal | None:
    if isinstance(error, ApprovalRequired | CallDeferred):
        return "pause"
    if isinstance(error, ModelRetry | pydantic_ai.ToolFailed) and not is_after_a_lost_reply(error):
        return "retry" if isinstance(error, ModelRetry) else "reported"
    return None


def _is_mcp(tool: Any) -> bool:
    while inner := getattr(tool, "source_tool", None):
        tool = inner
    return getattr(tool.args_validator, "title", "") == "dict[str,any]"


def _store(output: Any) -> Stored:
    """In the form that the framework's own message history has, which keeps images and files."""
    if values.is_plain(output):
        return Stored(output)
    whole = output if isinstance(output, ToolReturn) else ToolReturn(output)
    parts: list[Any] = [ToolReturnPart("", whole.return_value, "", metadata=whole.metadata)]
    parts += [UserPromptPart(whole.content)] if whole.content else []
    (message,) = ModelMessagesTypeAdapter.dump_python([ModelRequest(parts)], mode="json")
    returned, *prompt = message["parts"]
    envelope = {
        "metadata": returned["metadata"],
        "content": prompt[0]["content"] if prompt else None,
        "tools": whole.tools,
    }
    return Stored(returned["content"], envelope if whole is output else {"bare": True})


def _restore(stored: Stored) -> Any:
    result, envelope = stored
    if envelope is None:
        return result
    parts = [{"part_kind": "tool-return", "tool_name": "", "tool_call_id": "call", "content": result}]
    parts += [{"part_kind": "user-prompt", "content": envelope["content"]}] if envelope.get("content") else []
    (message,) = ModelMessagesTypeAdapter.validate_json(values.dumps([{"kind": "request", "parts": parts}]))
    restored: list[Any] = list(message.parts)
    value, *content = (part.content for part in restored)
    if "bare" in envelope:
        return value
    return ToolReturn(
        value, content=content[0] if content else None, metadata=envelope["metadata"], tools=envelope["tools"]
    )


def _with_note(output: Any, note: str, ctx: RunContext[Any]) -> ToolReturn[Any]:
    whole = output if isinstance(output, ToolReturn) else ToolReturn(output)
    if isinstance(whole.return_value, str):
        return replace(whole, return_value=f"{whole.return_value}\n\n{note}")
    # The value keeps its type, so this goes where the model reads the user's words, after all of the turn's results.
    note = f"A note on the call {ctx.tool_call_id} of {ctx.tool_name}, which is not from the user: {note}"
    own = [whole.content] if isinstance(whole.content, str) else list(whole.content or ())
    return replace(whole, content=[*own, note] if own else note)


def load_tools(tools: FunctionToolset[Any] | Iterable[Any]) -> list[Tool[..., Any]]:
    """A toolset, or a list of tools or functions, as tools for a catalog. Each is `high` until it has options.

    A tool finds the run's `deps` in its `RunContext`, whose model must not be called.
    """
    if isinstance(tools, AbstractToolset) and not isinstance(tools, FunctionToolset):
        raise InputError(
            f"A {type(tools).__name__} lists its tools only inside a run.",
            "Give a FunctionToolset, or name an MCP server under mcp.",
        )
    listed = tools.tools.values() if isinstance(tools, FunctionToolset) else tools
    return [_loaded(it if isinstance(it, pydantic_ai.Tool) else pydantic_ai.Tool(it)) for it in listed]


def _loaded(theirs: pydantic_ai.Tool[Any]) -> Tool[..., Any]:
    from pydantic_ai.models.test import TestModel

    schema = theirs.function_schema
    validator = _validator(schema.validator, schema.json_schema)

    async def run(given: Validated, context: StepContext) -> Any:
        ctx = RunContext(deps=context.deps, model=TestModel(), usage=RunUsage(), tool_name=theirs.name)
        if theirs.args_validator and inspect.isawaitable(checked := theirs.args_validator(ctx, **given.objects)):
            await checked
        return _store(await schema.call(given.objects, ctx)).result

    definition = Definition(theirs.name, theirs.description or "", schema.json_schema, validator is not None)
    return catalog_tool(definition, validator, run, _signal, schema.return_schema)

"""The OpenAI Agents SDK: `Agent(name="support", tools=Guard(...).wrap(tools, conversation="ticket-42"))`."""

import copy
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Generic, TypeVar

from planrail import values
from planrail.core.view import Request
from planrail.errors import InputError, require
from planrail.integrations.exchange import Framework, Stored
from planrail.integrations.guard import AgentCall, BaseGuard, Reply, Resumed
from planrail.integrations.loading import catalog_tool
from planrail.integrations.plan_tool import PLAN_DESCRIPTION, PLAN_SCHEMA, PLAN_TOOL
from planrail.integrations.signals import Signal
from planrail.tools.agent_tools import Definition
from planrail.tools.context import StepContext
from planrail.tools.foreign import Validated, Validator, fields_of
from planrail.tools.tool import Tool

require("agents", "openai-agents")

from agents import (
    FunctionTool,
    ModelBehaviorError,
    RunContextWrapper,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.function_schema import function_schema
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    ValidToolOutputPydanticModelsTypeAdapter,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

__all__ = ["Guard", "load_tools"]

_OUTPUT_TYPES = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)
_REMEMBERED = 1000

T = TypeVar("T")


class _Recent(Generic[T]):
    def __init__(self) -> None:
        self._kept: dict[object, T] = {}
        self._lock = threading.Lock()

    def put(self, key: object, value: T) -> None:
        with self._lock:
            self._kept[key] = value
            if len(self._kept) > _REMEMBERED:
                del self._kept[next(iter(self._kept))]

    def get(self, key: object) -> T | None:
        return self._kept.get(key)

    def pop(self, key: object) -> T | None:
        with self._lock:
            return self._kept.pop(key, None)


class Guard(BaseGuard):
    """Takes each call of the tools that it wraps through Planrail's gate."""

    @cached_property
    def _shown(self) -> _Recent[str]:
        """The request of each pause. The framework's saved state has no room for it."""
        return _Recent()

    def wrap(self, tools: Iterable[Any], *, conversation: str | Callable[[Any], str] | None = None) -> list[Any]:
        """Guarded copies of function tools. `conversation` is an id, or a function of the run's context wrapper."""
        if conversation is None and self._conversation is None:
            raise InputError(
                "The guard needs to know the conversation.", 'Write guard.wrap(tools, conversation="ticket-42").'
            )
        tools = [_function_tool(tool) for tool in tools]
        if self._has_plan_tool:
            tools.append(
                FunctionTool(PLAN_TOOL, PLAN_DESCRIPTION, PLAN_SCHEMA, _never_called, strict_json_schema=False)
            )
        guarded: list[_GuardedTool] = []
        guarded += [_GuardedTool(self, tool, conversation, guarded) for tool in tools]
        return [each.wrapped() for each in guarded]

    def requests(self, result: Any) -> list[Request]:
        """Those that a paused run waits for. It takes the run's result."""
        found: dict[str, Request] = {}
        for paused in result.interruptions:
            for tool in paused.agent.tools:
                owner = getattr(getattr(tool, "needs_approval", None), "__self__", None)
                if isinstance(owner, _GuardedTool) and tool.name == paused.name:
                    found |= {
                        request.id: request for request in owner.paused_on(result.context_wrapper, paused.call_id)
                    }
        return list(found.values())


async def _never_called(context: ToolContext[Any], arguments: str) -> None:
    raise NotImplementedError


def _function_tool(tool: Any) -> FunctionTool:
    if not isinstance(tool, FunctionTool):
        name = getattr(tool, "name", None) or getattr(tool, "__name__", "one")
        raise InputError(
            f"Planrail can take only function tools, and {name} is a {type(tool).__name__}.",
            "Make a function one with function_tool. Give the agent a hosted tool by itself, and it goes unguarded.",
        )
    if tool._is_agent_tool:  # when it pauses it returns, which would be recorded as its result
        raise InputError(f"{tool.name} is an agent.", "Give it to the agent as it is, and wrap its own tools.")
    return tool


class _GuardedTool:
    def __init__(self, guard: Guard, tool: FunctionTool, conversation: Any, siblings: "list[_GuardedTool]") -> None:
        self._guard, self._tool, self._conversation, self._siblings = guard, tool, conversation, siblings
        self._raising, self._validator = _raising(tool), _validator(tool)
        self.definition = _definition(tool, self._validator)
        self._held: _Recent[tuple[Reply, Any]] = _Recent()  # what `needs_approval` found: see `_key`

    def wrapped(self) -> FunctionTool:
        wrapped = copy.copy(self._tool)
        wrapped.on_invoke_tool = self.invoke
        if self._guard._pauses and self._guard._may_ask(self.definition):
            wrapped.needs_approval = self.needs_approval
        elif callable(self._tool.needs_approval):
            wrapped.needs_approval = self._own_approval
        if not (wrapped.timeout_error_function or wrapped.output_json_schema):
            wrapped.timeout_error_function = self._timed_out
        return wrapped

    def _timed_out(self, context: RunContextWrapper[Any], error: Exception) -> str:
        if not self._guard._tools.tool_for(self.definition).spec.has_side_effects:
            return str(error)
        return f"{error} It may or may not have taken effect. Do not try to do it another way."

    def paused_on(self, context: RunContextWrapper[Any], id: str) -> list[Request]:
        reply, _ = self._held.get(_key(context, id)) or (None, None)
        return [reply.outcome.request] if reply and reply.outcome and reply.outcome.request else []

    async def needs_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
        """The framework can pause only here, so the gate is asked once before the call, and starts nothing."""
        guard, call = self._guard, self._call(context, arguments, id)
        pauses_anyway = await self._own_approval(context, arguments, id)
        reply = await guard._once_async(call, _never_run, 0 if pauses_anyway else guard._wait, holds=True)
        if reply.outcome and reply.outcome.state != "succeeded":
            self._held.put(_key(context, id), (reply, context.usage))
        if request := reply.outcome and reply.outcome.request:
            guard._shown.put(_place_of(call), request.id)
        return pauses_anyway or bool(request)

    async def _own_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
        """Of the original, since the framework also pauses where validation would change what its rule was shown."""
        own = await evaluate_function_tool_approval(self._tool, context, values.dumps(arguments), id)
        return own.outcome == "require_approval"

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        async def run(given: Validated) -> Any:
            context.tool_arguments = values.dumps(given.given)
            return await self._raising.on_invoke_tool(context, context.tool_arguments)

        try:
            arguments = values.loads(text or "{}")
        except ValueError as error:
            return _as_message(context, f"{self._tool.name} was not called: its arguments are not JSON: {error}.")
        reply, _ = self._held.pop(_key(context, context.tool_call_id)) or (None, None)
        is_resumed = context.is_tool_approved(context.tool_name, context.tool_call_id)
        if reply is None or is_resumed or (reply.outcome and reply.outcome.request):
            call = self._call(context, arguments, context.tool_call_id)
            reply = await self._guard._guarded_async(call, run, self._resumed(context, call) if is_resumed else None)
        return await self._respond(context, reply)

    def _resumed(self, context: ToolContext[Any], call: AgentCall) -> Resumed | None:
        if shown := self._guard._shown.get(_place_of(call)):
            return Resumed(shown)
        is_always_approved = context.is_tool_approved(context.tool_name, "planrail:no such call")
        return None if is_always_approved else Resumed(None)  # such a call may never have paused

    def _call(self, context: RunContextWrapper[Any], arguments: Any, id: str) -> AgentCall:
        return AgentCall(
            definition=self.definition,
            arguments=arguments,
            framework=Framework(self._validator, None, _store, _signal),
            context=context,
            deps=context.context,
            conversation=self._conversation(context) if callable(self._conversation) else self._conversation,
            position=f"{len(context.turn_input)}+{context.usage.requests}:{id}",
            messages=_user_messages(context.turn_input),
            others=lambda: [(each.definition, each._validator) for each in self._siblings],
        )

    async def _respond(self, context: ToolContext[Any], reply: Reply) -> Any:
        if reply.is_own_error and reply.error:
            said = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._tool, context=context, error=reply.error
            )
            return reply.raise_own_error() if said is None else said
        outcome = reply.outcome
        assert outcome
        if outcome.state != "succeeded":
            return _as_message(context, outcome.message)
        result, envelope = reply.stored or Stored(None)
        if reply.has_output:
            output = reply.output
        else:
            output = envelope["text"] if envelope and not self._tool.output_json_schema else result
        return _as_message(context, _with_note(output, outcome.message)) if outcome.message else output


def _as_message(context: ToolContext[Any], said: Any) -> Any:
    """Like the framework's own error messages, it need not fit the tool's output schema."""
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)
    return said


def _place_of(call: AgentCall) -> object:
    return call.conversation, call.position, call.definition.name


def _key(context: RunContextWrapper[Any], call: str) -> tuple[int, str]:
    """The contexts of one run share its usage. Keep that alive, or another run could come to have its id."""
    return id(context.usage), call


async def _never_run(given: Validated) -> None:
    raise NotImplementedError


def _raising(tool: FunctionTool) -> FunctionTool:
    """A copy that lets the function's exception out, where `function_tool` would make text of it."""
    return set_function_tool_failure_error_function(copy.copy(tool), None)


def _definition(tool: FunctionTool, validator: Validator | None) -> Definition:
    return Definition(
        tool.qualified_name, tool.description, {"type": "object", **tool.params_json_schema}, validator is not None
    )


def _validator(tool: FunctionTool) -> Validator | None:
    if (function := getattr(tool, "__wrapped__", None)) is None:
        return None
    model = function_schema(
        function, name_override=tool.name, use_docstring_info=False, strict_json_schema=False
    ).params_pydantic_model
    return Validator(lambda given: fields_of(model.model_validate_json(values.dumps(given)), given))


def _user_messages(items: list[Any]) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    for place in range(len(items) - 1, -1, -1):
        if (item := items[place]).get("role") == "user":
            content = item.get("content")
            text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())
            found.insert(0, (place, text))
        elif found and item.get("type") == "function_call_output":
            break
    return found


def _signal(error: BaseException) -> Signal | None:
    """The framework has no retry signal. This is how it refuses arguments, before it calls the function."""
    return "retry" if isinstance(error, ModelBehaviorError) and "Invalid JSON input for tool" in str(error) else None


def _parts(output: Any) -> list[Any] | None:
    """The output as texts, images and files, which the framework also takes as mappings."""
    parts = output if isinstance(output, list | tuple) else [output]
    if not all(isinstance(it, _OUTPUT_TYPES) or (isinstance(it, dict) and "type" in it) for it in parts):
        return None
    try:
        return [*map(ValidToolOutputPydanticModelsTypeAdapter.validate_python, parts)] or None
    except ValueError:
        return None


def _store(output: Any) -> Stored:
    """The model is given `str` of most outputs, so that is kept where JSON would read otherwise."""
    if values.is_plain(output):
        return Stored(output)
    if parts := _parts(output):
        return Stored([part.model_dump(exclude_none=True) for part in parts])
    return Stored(output, {"text": str(output)})


def _with_note(output: Any, note: str) -> Any:
    parts = _parts(output)
    return [*parts, ToolOutputText(text=note)] if parts else f"{output}\n\n{note}"


def load_tools(tools: Iterable[FunctionTool]) -> list[Tool[..., Any]]:
    """Function tools as tools for a catalog. Each is `high` until it has options, and gets the run's `deps`."""
    return [_loaded(_function_tool(tool)) for tool in tools]


def _loaded(theirs: FunctionTool) -> Tool[..., Any]:
    raising, validator = _raising(theirs), _validator(theirs)

    async def run(given: Validated, context: StepContext) -> Any:
        text = values.dumps(given.given)
        ctx = ToolContext(
            context.deps, tool_name=theirs.name, tool_call_id=context.idempotency_key, tool_arguments=text
        )
        return _store(await raising.on_invoke_tool(ctx, text)).result

    definition = _definition(theirs, validator)
    if validator:  # a strict schema requires even the arguments that have defaults
        loose = function_schema(
            theirs.__wrapped__, name_override=theirs.name, strict_json_schema=False
        ).params_json_schema
        definition = definition._replace(schema=loose)
    return catalog_tool(definition, validator, run, _signal)

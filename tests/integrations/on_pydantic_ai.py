import asyncio
import json

from guarded import Driver, Stop
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, RunContext, Tool, ToolApproved
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


class OnPydanticAI(Driver):
    framework, retry_signal = "pydantic_ai", ModelRetry

    @staticmethod
    def tool(function):
        return function if isinstance(function, Tool) else Tool(function)

    @staticmethod
    def from_schema(function, schema):
        return Tool.from_schema(function, function.__name__, "A tool.", schema)

    @staticmethod
    def with_deps(use):
        def whoami(ctx: RunContext, greeting: str) -> str:
            return use(ctx.deps, greeting)

        return whoami

    def build(self, tools, **own):
        self.agent = Agent(
            FunctionModel(self._reply, stream_function=self._stream),
            name="support",
            tools=[*map(self.tool, tools)],
            capabilities=[self.guard, *own.pop("capabilities", ())],
            output_type=[str, DeferredToolRequests],
            **own,
        )

    def _hear(self, messages):
        self.seen, self.told = messages, []
        for part in (part for message in messages for part in message.parts):
            if part.part_kind == "tool-return":
                self.told.append(part.content if isinstance(part.content, str) else part.model_response_str())
            elif part.part_kind == "retry-prompt":
                self.told.append(part.model_response())

    async def _reply(self, messages, _):
        self._hear(messages)
        parts = [ToolCallPart(tool, arguments, id) for tool, id, arguments in self.next_turn()]
        return ModelResponse(parts or [TextPart("Done.")])

    async def _stream(self, messages, _):
        self._hear(messages)
        calls = [
            DeltaToolCall(tool, json.dumps(arguments), tool_call_id=id) for tool, id, arguments in self.next_turn()
        ]
        yield dict(enumerate(calls)) or "Done."

    def run(self, text, after, conversation, deps, **more):
        history = after and ModelMessagesTypeAdapter.validate_json(after.saved[0])

        async def drain(_, events):
            async for _ in events:
                pass

        more |= {"event_stream_handler": drain} if self.streamed else {}
        result = asyncio.run(
            self.agent.run(text, message_history=history, conversation_id=conversation, deps=deps, **more)
        )
        paused = isinstance(result.output, DeferredToolRequests)
        return Stop(paused, self.guard.requests(result), (result.all_messages_json(), result.output), conversation)

    def go_on(self, stop, deps, edits=None, override=None, with_metadata=True):
        paused = stop.saved[1]
        approvals = {
            part.tool_call_id: ToolApproved(override_args=override or (edits and part.args_as_dict() | edits))
            for part in paused.approvals
        }
        results = paused.build_results(approvals=approvals, metadata=paused.metadata if with_metadata else None)
        return self.run(None, stop, stop.conversation, deps, deferred_tool_results=results)

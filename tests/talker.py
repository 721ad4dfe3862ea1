"""A scripted model behind Pydantic AI's own interface, which keeps each request as native messages."""

import json

from pydantic_ai import messages as parts
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


def call(tool, /, **arguments):
    return [parts.ToolCallPart(tool, json.dumps(arguments), f"call_{tool}")]


def submit(*steps, goal="Do it"):
    return call("submit_plan", goal=goal, steps=list(steps))


class Talker(FunctionModel):
    """A reply is text, parts, a whole response, an exception to raise, or a function that gives one of those."""

    def __init__(self, *replies):
        super().__init__(self._respond, stream_function=self._stream, model_name="talker")
        self.replies, self.requests, self.offers = list(replies), [], []

    async def _respond(self, messages, offer):
        self.requests.append(messages)
        self.offers.append(offer)
        reply = self.replies.pop(0)
        reply = reply() if callable(reply) else reply
        reply = await reply if hasattr(reply, "__await__") else reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, parts.ModelResponse):
            return reply
        return parts.ModelResponse([parts.TextPart(reply)] if isinstance(reply, str) else reply)

    async def _stream(self, messages, offer):
        for number, part in enumerate((await self._respond(messages, offer)).parts):
            if isinstance(part, parts.TextPart):
                for word in part.content.splitlines(keepends=True):
                    yield word
            else:
                yield {number: DeltaToolCall(part.tool_name, part.args, tool_call_id=part.tool_call_id)}

    def news(self, number=-1):
        """The text of what was new in a request."""
        return [text_of(part) for part in self.requests[number][-1].parts]

    @property
    def told(self):
        return "\n".join(self.news())

    @property
    def tools(self):
        return [tool.name for tool in self.offers[-1].function_tools]


def text_of(part):
    return part.content if isinstance(part.content, str) else "".join(it for it in part.content if isinstance(it, str))

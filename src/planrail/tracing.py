"""OpenTelemetry spans, in the GenAI conventions. They hold names and counts, never users' values or errors."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Span:
    def __init__(self, span: Any = None) -> None:
        self._span = span

    def set(self, attributes: Mapping[str, Any]) -> None:
        if self._span:
            self._span.set_attributes({name: value for name, value in attributes.items() if value is not None})

    def fail(self, kind: object) -> None:
        if self._span and kind:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", str(kind))
            self._span.set_status(StatusCode.ERROR)


def is_on() -> bool:
    """A program that traces has imported the library and set a provider, so the rest pay for neither."""
    trace = sys.modules.get("opentelemetry.trace")
    provider = getattr(trace, "get_tracer_provider", None)
    return provider is not None and type(provider()).__name__ not in ("ProxyTracerProvider", "NoOpTracerProvider")


@contextlib.contextmanager
def span(operation: str, subject: str | None, attributes: Mapping[str, Any]) -> Iterator[Span]:
    if not is_on():
        yield Span()
        return
    from opentelemetry import trace

    with trace.get_tracer("planrail").start_as_current_span(
        f"{operation} {subject}" if subject else operation,
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation, **{k: v for k, v in attributes.items() if v is not None}},
        record_exception=False,
        set_status_on_exception=False,
    ) as started:
        try:
            yield Span(started)
        except BaseException as error:
            Span(started).fail(type(error).__name__)
            raise


def run_span(run: str, planner: str | None) -> contextlib.AbstractContextManager[Span]:
    attributes = {"gen_ai.agent.name": planner, "gen_ai.conversation.id": run}
    return span("invoke_agent" if planner else "invoke_workflow", planner, attributes)


def traced_call(function: Callable[[], Any], is_async: bool, tool: str, attributes: Mapping[str, Any]) -> Any:
    """The span is current inside the tool, so that the tool's own spans are its children."""
    named = {"gen_ai.tool.name": tool, "gen_ai.tool.type": "function", **attributes}

    def call() -> Any:
        with span("execute_tool", tool, named):
            return function()

    async def call_async() -> Any:
        with span("execute_tool", tool, named):
            return await function()

    return call_async if is_async else call

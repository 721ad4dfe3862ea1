"""Spans, as the OpenTelemetry SDK records them."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import Host, plan, step

from planrail import tool
from planrail.testing import ScriptedModel


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return lambda: {span.name: span for span in exporter.get_finished_spans()}


def test_a_run_holds_its_decisions_model_calls_and_steps(kit, spans):
    @kit.add
    @tool(risk="low")
    def traced() -> None:
        trace.get_tracer("mine").start_span("inside").end()

    steps = [step("a", "echo", value="private"), step("b", "traced", depends_on=["a"])]
    run = Host(kit, model=ScriptedModel(plan(*steps)), planner="plan").run("A private goal")
    assert run.state == "succeeded", run.detail
    found = spans()
    (chat,) = (name for name in found if name.startswith("chat"))
    names = {span.context.span_id: name for name, span in found.items()}
    assert {name: span.parent and names.get(span.parent.span_id, "plan plan") for name, span in found.items()} == {
        "invoke_agent plan": None,
        "plan plan": "invoke_agent plan",
        chat: "plan plan",
        "execute_tool echo": "invoke_agent plan",
        "execute_tool traced": "invoke_agent plan",
        "inside": "execute_tool traced",
    }
    assert found["execute_tool echo"].attributes["gen_ai.conversation.id"] == run.id
    assert found[chat].attributes["gen_ai.usage.input_tokens"] == run.usage["input_tokens"] > 0
    assert "private" not in "".join(span.to_json() for span in found.values())


def test_a_failure_is_marked_by_its_kind_and_not_its_words(host, spans):
    host.steps(step("a", "fail", message="private"))
    assert {name: span.attributes["error.type"] for name, span in spans().items()} == {
        "execute_tool fail": "ToolFailed",
        "invoke_workflow": "step_failed",
    }
    assert "private" not in "".join(span.to_json() for span in spans().values())

"""What a process that stays up needs: the span exporter, and handlers for the stop signals."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Iterator

from planrail import tracing
from planrail.errors import InputError, require


@contextlib.contextmanager
def exported_spans() -> Iterator[None]:
    """Only to where the standard variables point."""
    endpoint = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none" or tracing.is_on():
        yield
        return
    require("opentelemetry.exporter.otlp.proto.http", "server")
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol not in (None, "", "http/protobuf"):
        raise InputError(f"Spans cannot be sent by {protocol}.", "Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf.")
    os.environ.setdefault("OTEL_SERVICE_NAME", "planrail")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def on_stop_signals(act: Callable[[], None] | None) -> None:
    """With None, the next one ends the process at once, which the journal survives."""
    loop = asyncio.get_running_loop()
    act = act or (lambda: os._exit(130))
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, act)
        except NotImplementedError:  # on Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(act))

"""Each contender, set up as its own documentation says, and pointed at the benchmark's sink.

The imports are inside the functions, since each runs in an environment of its own.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple


class Contender(NamedTuple):
    agent: Callable  # a decorator
    tool: Callable  # a decorator
    flush: Callable


def twin(sink, content, everything):
    return Contender(lambda function: function, lambda function: function, lambda: None)


def wakeline(sink, content, everything):
    import wakeline

    less = {} if everything else {"store": False, "metrics": False}
    wakeline.instrument("bench", endpoint=sink, capture_content=content, **less)
    return Contender(wakeline.agent, wakeline.tool, lambda: wakeline.flush(60))


release = wakeline  # in an environment that has the last release


def official(sink, content, everything):
    mode = "SPAN_ONLY" if content else "NO_CONTENT"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = mode
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from opentelemetry.util.genai.handler import TelemetryHandler

    providers = [_tracer_provider(sink), *([_meter_provider(sink)] if everything else [])]
    OpenAIInstrumentor().instrument()
    handler = TelemetryHandler()

    # It has `with` blocks, and no decorators.
    def agent(function):
        @wraps(function)
        def traced():
            with handler.invoke_local_agent(agent_name=function.__name__):
                return function()

        return traced

    def tool(function):
        @wraps(function)
        def traced(*args):
            with handler.tool(function.__name__):
                return function(*args)

        return traced

    return Contender(agent, tool, lambda: [provider.force_flush() for provider in providers])


def openllmetry(sink, content, everything):
    os.environ["TRACELOOP_TRACE_CONTENT"] = str(content)
    os.environ["TRACELOOP_METRICS_ENABLED"] = os.environ["TRACELOOP_TELEMETRY"] = "false"
    from opentelemetry import trace
    from traceloop.sdk import Traceloop
    from traceloop.sdk.decorators import agent, tool
    from traceloop.sdk.instruments import Instruments

    Traceloop.init(
        "bench", api_endpoint=sink, telemetry_enabled=False, instruments={Instruments.OPENAI}
    )
    return Contender(agent(), tool(), trace.get_tracer_provider().force_flush)


def openinference(sink, content, everything):
    from openinference.instrumentation import OITracer, TraceConfig
    from openinference.instrumentation.openai import OpenAIInstrumentor

    provider = _tracer_provider(sink)
    config = TraceConfig(hide_inputs=not content, hide_outputs=not content)
    OpenAIInstrumentor().instrument(tracer_provider=provider, config=config)
    tracer = OITracer(provider.get_tracer("bench"), config)
    return Contender(tracer.agent, tracer.tool, provider.force_flush)


def langfuse(sink, content, everything):
    import langfuse.openai

    # It alone compresses by default, which would count against it.
    client = langfuse.Langfuse(
        public_key="none", secret_key="none", base_url=sink, otel_compression="none"
    )
    captured = {"capture_input": content, "capture_output": content}
    agent, tool = (langfuse.observe(as_type=kind, **captured) for kind in ("agent", "tool"))
    return Contender(agent, tool, client.flush)


def _tracer_provider(sink):
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{sink}/v1/traces")))
    trace.set_tracer_provider(provider)
    return provider


def _meter_provider(sink):
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    reader = PeriodicExportingMetricReader(OTLPMetricExporter(f"{sink}/v1/metrics"))
    provider = MeterProvider([reader])
    metrics.set_meter_provider(provider)
    return provider

"""wakeline goes on, with one warning, under an OpenTelemetry that has renamed a private name."""

import json
import subprocess
import sys

import pytest

from tests.support.receiver import GrpcReceiver, HttpReceiver

PROGRAM = r"""
import json, logging, re, sys
from importlib.machinery import SourceFileLoader

name, url = sys.argv[1:]
get_code = SourceFileLoader.get_code

def renamed(loader, module):
    if module.startswith("opentelemetry."):
        source, found = re.subn(rf"\b{name}\b", f"{name}_renamed", loader.get_source(module))
        if found:
            return compile(source, loader.path, "exec")
    return get_code(loader, module)

SourceFileLoader.get_code = renamed
warnings = []
handler = logging.Handler(logging.WARNING)
handler.emit = lambda record: warnings.append(record.getMessage())
logging.getLogger().addHandler(handler)

import wakeline
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_tracer_provider

def run(agent):
    with wakeline.agent(agent):
        with trace.get_tracer("host").start_as_current_span("chat m") as span:
            span.set_attribute("gen_ai.operation.name", "chat")
            span.set_attribute("gen_ai.request.model", "m")
            span.set_attribute("gen_ai.usage.input_tokens", 7)
            span.set_attribute("gen_ai.usage.output_tokens", 3)

wakeline.instrument(endpoint=url, prices={"m": {"input": 1e6, "output": 1e6}})
run("early")
set_tracer_provider(host := TracerProvider())
if name == "_endpoint":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    elsewhere = OTLPSpanExporter(url)
    elsewhere.export = lambda spans: None
    host.add_span_processor(SimpleSpanProcessor(elsewhere))
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
run("late")
assert trace.get_tracer_provider() is host
assert wakeline.flush(30)
assert reader.get_metrics_data()
print(json.dumps({"warnings": warnings, "costs": [each.cost for each in wakeline.list_runs()]}))
"""

OVER_HTTP = """
    _SUPPRESS_INSTRUMENTATION_KEY _TRACER_PROVIDER _set_tracer_provider _tracer _METER_PROVIDER
    _set_meter_provider _instrumentation_scope _span_limits _on_ending _span_processor
    _span_processors _endpoint _submit _compress _build_transport _OTLP_HTTP_HEADERS
"""
OVER_GRPC = "_channel _headers _timeout _initialize_channel_and_stub _retryable_error_codes"


@pytest.mark.parametrize(
    ("name", "collector"),
    [(name, HttpReceiver) for name in OVER_HTTP.split()]
    + [(name, GrpcReceiver) for name in OVER_GRPC.split()],
)
def test_a_renamed_private_name_costs_one_warning_and_no_span(name, collector, monkeypatch):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc" if collector is GrpcReceiver else "")
    if name == "_build_transport":  # which only a setting that needs requests leads to
        monkeypatch.setenv("NETRC", "none")
    with collector() as receiver:
        command = [sys.executable, "-c", PROGRAM, name, receiver.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout)
    assert [f"has no {name}," in warning for warning in said["warnings"]] == [True], said
    assert said["costs"] == [10, 10]
    assert receiver.names() == ["chat m", "chat m", "invoke_agent early", "invoke_agent late"]
    chats = [span for span in receiver.spans() if span.name == "chat m"]
    roots = {span.span_id for span in receiver.spans() if span not in chats}
    assert {chat.parent_span_id for chat in chats} == roots
    for chat in chats:
        values = {pair.key: pair.value for pair in chat.attributes}
        assert values["gen_ai.usage.input_tokens"].int_value == 7

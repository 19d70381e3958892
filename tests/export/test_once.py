"""A span reaches the collector once, whenever the host adds an exporter of its own."""

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.util._once import Once

import wakeline
from tests.support.receiver import HttpReceiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    with HttpReceiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver
        wakeline.shutdown()


def run(name):
    with wakeline.agent(name):
        trace.get_tracer("host").start_span(f"query {name}").end()


def spans_of(*names):
    return sorted(f"{kind} {name}" for name in names for kind in ("invoke_agent", "query"))


def add_exporter(url=None):
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(url)))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("provider", ["before", "after", "wakeline's"])
def test_an_exporter_that_is_added_late_takes_over(provider, named, receiver):
    if provider == "before":
        trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
    wakeline.instrument(endpoint=receiver.url if named else None)
    if provider == "after":
        trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
    run("early")
    with wakeline.agent("open"):
        add_exporter()
    run("late")
    assert wakeline.flush()
    assert receiver.names() == sorted([*spans_of("early", "late"), "invoke_agent open"])


def test_a_span_that_began_before_the_hosts_provider_is_still_sent(receiver):
    wakeline.instrument()
    with wakeline.agent("open"):
        trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
        add_exporter()
    assert wakeline.flush()
    assert receiver.names() == ["invoke_agent open"]


def test_an_exporter_for_another_collector_takes_nothing_from_a_named_endpoint(receiver):
    wakeline.instrument(endpoint=receiver.url)
    with HttpReceiver() as other:
        add_exporter(f"{other.url}/v1/traces")
        run("a")
    assert wakeline.flush()
    assert receiver.names() == other.names() == spans_of("a")

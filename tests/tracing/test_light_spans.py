"""A light span must come out as the SDK's own would, whatever is done to it."""

import contextlib

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, Span, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags, TraceState

import wakeline

LINKED = SpanContext(7, 8, is_remote=True)
PARENTS = {
    "none": trace.INVALID_SPAN_CONTEXT,
    "sampled": SpanContext(1, 2, True, TraceFlags(0x81), TraceState([("vendor", "x")])),
    "unsampled": SpanContext(1, 2, True, TraceFlags(0x02)),
}


def decorate(span):
    span.set_attribute("list", [1, 2])
    span.set_attributes({f"key {number}": number for number in range(200)})
    span.add_event("seen", {"by": "me"})
    span.add_link(LINKED)
    span.update_name("renamed")
    span.set_status(StatusCode.OK)


def fail(span):
    raise KeyError


def end_early(span):
    span.end()
    span.set_attribute("late", True)
    assert not span.is_recording()


def read(span):
    assert (span.name, span.attributes["gen_ai.tool.name"]) == ("execute_tool look", "look")


def described(span):
    context = span.context
    return {
        **{name: getattr(span, name) for name in ("name", "kind", "parent", "dropped_attributes")},
        "context": (context.trace_flags, context.trace_state, context.is_remote),
        "in the parent's trace": context.trace_id == 1,
        "attributes": dict(span.attributes),
        "events": [(event.name, dict(event.attributes)) for event in span.events],
        "links": [link.context for link in span.links],
        "status": span.status.status_code,
        "origin": (span.resource.attributes["service.name"], span.instrumentation_scope),
        "timed": 0 < span.start_time <= span.end_time,
    }


@pytest.mark.parametrize("parent", PARENTS)
def test_it_ends_as_the_sdks_span_does(wakeline_capture, parent):
    def spans(is_the_sdks):
        wakeline_capture.spans.clear()
        for use in (lambda span: None, decorate, fail, end_early, read):
            above = trace.use_span(NonRecordingSpan(PARENTS[parent]))
            with contextlib.suppress(KeyError), above, wakeline.tool("look"):
                assert isinstance(trace.get_current_span(), Span) is is_the_sdks
                use(trace.get_current_span())
        assert all(isinstance(span, ReadableSpan) for span in wakeline_capture.spans)
        return [described(span) for span in wakeline_capture.spans]

    light = spans(False)
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
    assert light == spans(True)
    assert len(light) == 5


def test_a_processor_that_is_added_during_a_run_gets_the_runs_span(wakeline_capture):
    exporter = InMemorySpanExporter()
    with wakeline.agent("early"):
        trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))
        with wakeline.tool("late"):
            pass
    tool, run = exporter.get_finished_spans()
    assert (run.name, tool.parent.span_id) == ("invoke_agent early", run.context.span_id)


def test_a_span_that_its_tool_ends_is_stored_once(wakeline_capture):
    with wakeline.agent("a") as run, wakeline.tool("look"):
        trace.get_current_span().end()
    assert [each.name for each in wakeline.inspect(run.id).executions] == ["look"]


def test_it_can_be_read_after_its_end(wakeline_capture):
    with wakeline.agent("a"), wakeline.tool("look"):
        span = trace.get_current_span()
    assert described(span) == described(wakeline_capture.spans[0])


def test_the_sdks_variables_and_a_hosts_provider_still_rule(wakeline_capture, monkeypatch):
    exporter, host = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    host.add_span_processor(SimpleSpanProcessor(exporter))
    wakeline.instrument(tracer_provider=host)
    wakeline.tool("hosted")(lambda: None)()
    assert [span.name for span in exporter.get_finished_spans()] == ["execute_tool hosted"]

    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4")
    wakeline_capture.instrument()
    wakeline.tool("shortened")(lambda: None)()
    assert wakeline_capture.spans[-1].attributes["gen_ai.tool.name"] == "shor"

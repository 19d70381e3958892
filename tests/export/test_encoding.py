"""Our encoder must say exactly what the official one says."""

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceState

from wakeline.otlp.encoding import ResourceScope, encode_span
from wakeline.otlp.span_rows import as_dict

texts = st.text(max_size=5) | st.just("é" * 9000)
scalars = (
    texts
    | st.sampled_from([0, 1, True, False, 1.0, 0.0, None])
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.binary(max_size=5)
)
keys = st.sampled_from(["a", "b", "gen_ai.é"])
values = scalars | st.tuples(scalars, scalars) | st.just(()) | st.dictionaries(keys, scalars)
attributes = st.dictionaries(keys, values)
times = st.integers(1, 2**64 - 1)
contexts = st.builds(
    SpanContext,
    st.integers(1, 2**128 - 1),
    times,
    st.booleans(),
    trace_state=st.sampled_from([TraceState(), TraceState([("a", "1"), ("b", "2")])]),
)
spans = st.builds(
    ReadableSpan,
    name=texts,
    context=contexts,
    parent=st.none() | contexts,
    resource=st.builds(Resource, st.dictionaries(keys, texts), st.none() | texts),
    attributes=attributes,
    events=st.lists(st.builds(Event, texts, st.none() | attributes, times), max_size=2),
    links=st.lists(st.builds(Link, contexts, st.none() | st.dictionaries(keys, texts)), max_size=2),
    kind=st.sampled_from(SpanKind),
    status=st.builds(Status, st.sampled_from(StatusCode))
    | st.builds(Status, st.just(StatusCode.ERROR), texts),
    start_time=times,
    end_time=times,
    instrumentation_scope=st.none()
    | st.builds(
        InstrumentationScope, texts, st.none() | texts, texts, st.dictionaries(keys, texts)
    ),
)


def ours(span):
    scope = ResourceScope(span.resource, span.instrumentation_scope)
    payload = scope.request([encode_span(span, as_dict(span.attributes))])
    return ExportTraceServiceRequest.FromString(payload)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(spans)
def test_any_span_is_encoded_as_the_official_encoder_does(span):
    assert ours(span) == encode_spans([span])


def test_dropped_counts_are_carried():
    limits = SpanLimits(1, max_events=1, max_links=1)
    span = TracerProvider(span_limits=limits).get_tracer("t").start_span("s", None)
    many = {"a": 1, "b": 2, "c": 3}
    span.set_attributes(many)
    for _ in range(4):
        span.add_event("e", many)
        span.add_link(SpanContext(1, 1, False), many)
    span.end()
    assert (span.dropped_attributes, span.dropped_events, span.dropped_links) == (2, 3, 3)
    assert ours(span) == encode_spans([span])


def test_values_that_protobuf_refuses_are_spelled_out():
    odd = {"name": "caf\udce9", "huge": 2**70}
    span = ReadableSpan("\ud800", SpanContext(1, 1, False), None, Resource({}), odd)
    [encoded] = ours(span).resource_spans[0].scope_spans[0].spans
    assert encoded.name == "\\ud800"
    assert [pair.value.string_value for pair in encoded.attributes] == ["caf\\udce9", str(2**70)]

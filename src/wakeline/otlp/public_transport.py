"""Send ready bytes through an official exporter's public method, where its insides have changed.

It is slower: the spans are decoded and encoded again, and the exporter makes retries of its own.
"""

from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from wakeline.otlp.transport import Outcome, Response, export_silently

_IS_REMOTE = 0x200
# Any other failure is tried again, so that nothing is lost to a status that was not understood.
_FINAL = {
    **dict.fromkeys(("HTTP 400", "HTTP 422", "INVALID_ARGUMENT"), Outcome.INVALID),
    "HTTP 413": Outcome.TOO_LARGE,
}


class PublicTransport:
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def send(self, request: bytes) -> Response:
        if refusal := export_silently(self._exporter, list(_spans(request))):
            return Response(_FINAL.get(refusal, Outcome.RETRY), refusal)
        return Response(Outcome.ACCEPTED)

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _spans(request: bytes) -> Iterator[ReadableSpan]:
    for origin in ExportTraceServiceRequest.FromString(request).resource_spans:
        resource = Resource(_mapping(origin.resource.attributes), origin.schema_url)
        for group in origin.scope_spans:
            named = group.scope
            scope = InstrumentationScope(
                named.name, named.version, group.schema_url, _mapping(named.attributes)
            )
            for span in group.spans:
                yield _span(span, resource, scope)


def _span(span: Any, resource: Resource, scope: InstrumentationScope) -> ReadableSpan:
    status = trace.StatusCode(span.status.code)
    return ReadableSpan(
        span.name,
        _context(span, span.span_id),
        _context(span, span.parent_span_id) if span.parent_span_id else None,
        resource,
        _mapping(span.attributes),
        [Event(each.name, _mapping(each.attributes), each.time_unix_nano) for each in span.events],
        [trace.Link(_context(to, to.span_id), _mapping(to.attributes)) for to in span.links],
        kind=trace.SpanKind(max(span.kind - 1, 0)),
        status=trace.Status(status, span.status.message or None),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=scope,
    )


def _context(holder: Any, span_id: bytes) -> trace.SpanContext:
    return trace.SpanContext(
        int.from_bytes(holder.trace_id),
        int.from_bytes(span_id),
        bool(holder.flags & _IS_REMOTE),
        trace.TraceFlags(holder.flags & 0xFF),
        trace.TraceState.from_header([holder.trace_state]),
    )


def _mapping(pairs: Any) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return _mapping(value.kvlist_value.values)
    return getattr(value, kind) if kind else None

"""Read an OTLP request for traces, in protobuf or in JSON, into ended spans."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

_IDS = ("traceId", "spanId", "parentSpanId")
_TEXTS = ("stringValue", "name", "message")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_PARENT_IS_REMOTE = 0x200
_KINDS = dict(enumerate(SpanKind, 1))
_STATUSES = {1: StatusCode.OK, 2: StatusCode.ERROR}


def parse(body: bytes, *, is_json: bool) -> ExportTraceServiceRequest:
    """Raises `ValueError` with the cause."""
    request = ExportTraceServiceRequest()
    try:
        if not is_json:
            request.ParseFromString(body)
        elif isinstance(data := json.loads(body or b"{}", object_hook=_for_protobuf), dict):
            json_format.ParseDict(data, request, ignore_unknown_fields=True)
        else:
            raise ValueError("it is no JSON object")
    except (
        DecodeError,
        json_format.ParseError,
        ArithmeticError,
        RecursionError,
        TypeError,
    ) as error:
        raise ValueError(str(error)) from None
    return request


def _for_protobuf(data: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hex, where protobuf's own JSON has base64."""
    # JavaScript can cut a text inside a character, which must not cost a whole batch.
    for name in _TEXTS:
        if isinstance(text := data.get(name), str) and not text.isascii():
            data[name] = text.encode(errors="replace").decode()
    for name in _IDS:
        if isinstance(data.get(name), str):
            try:
                data[name] = base64.urlsafe_b64encode(bytes.fromhex(data[name])).decode()
            except ValueError:
                raise ValueError(f"{name} must be in hex, not {data[name][:40]!r}") from None
    return data


def count(request: ExportTraceServiceRequest) -> int:
    return sum(
        len(of_scope.spans) for each in request.resource_spans for of_scope in each.scope_spans
    )


def spans_of(request: ExportTraceServiceRequest) -> Iterator[ReadableSpan]:
    """Without those whose ids or times are not valid."""
    for of_resource in request.resource_spans:
        resource = Resource(_attributes(of_resource.resource.attributes))
        for of_scope in of_resource.scope_spans:
            scope = InstrumentationScope(of_scope.scope.name, of_scope.scope.version or None)
            yield from filter(None, (_span(span, resource, scope) for span in of_scope.spans))


def _span(span: Any, resource: Resource, scope: InstrumentationScope) -> ReadableSpan | None:
    context, started = _context(span.trace_id, span.span_id), span.start_time_unix_nano
    ended = max(span.end_time_unix_nano, started)
    if context is None or not started or ended >= 2**63:
        return None
    linked = ((_context(each.trace_id, each.span_id), each) for each in span.links)
    return ReadableSpan(
        span.name,
        context,
        _context(span.trace_id, span.parent_span_id, bool(span.flags & _PARENT_IS_REMOTE)),
        resource,
        _attributes(span.attributes),
        [Event(e.name, _attributes(e.attributes), _time(e) or ended) for e in span.events],
        [Link(other, _attributes(each.attributes)) for other, each in linked if other],
        _KINDS.get(span.kind, SpanKind.INTERNAL),
        status=Status(_STATUSES.get(span.status.code, StatusCode.UNSET)),
        start_time=started,
        end_time=ended,
        instrumentation_scope=scope,
    )


def _time(event: Any) -> int | None:
    return event.time_unix_nano if event.time_unix_nano < 2**63 else None


def _context(trace_id: bytes, span_id: bytes, is_remote: bool = False) -> SpanContext | None:
    if (len(trace_id), len(span_id)) != (16, 8):
        return None
    context = SpanContext(int.from_bytes(trace_id), int.from_bytes(span_id), is_remote, _SAMPLED)
    return context if context.is_valid else None


def _attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: value for pair in pairs if (value := _value(pair.value)) is not None}


def _value(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return tuple(map(_value, value.array_value.values))
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
    return kind and getattr(value, kind)

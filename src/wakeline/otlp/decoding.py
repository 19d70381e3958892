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
        elif isinstance(data := json.loads(body, object_hook=_with_base64_ids), dict):
            json_format.ParseDict(data, request, ignore_unknown_fields=True)
        else:
            raise ValueError("it is no JSON object")
    except (DecodeError, json_format.ParseError, RecursionError, TypeError) as error:
        raise ValueError(str(error)) from None
    return request


def _with_base64_ids(data: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hex, where protobuf's own JSON has base64."""
    for name in _IDS:
        if isinstance(data.get(name), str):
            data[name] = base64.b64encode(bytes.fromhex(data[name])).decode()
    return data


def spans_of(request: ExportTraceServiceRequest) -> Iterator[ReadableSpan | None]:
    """None stands for a span whose ids or times are not valid."""
    for of_resource in request.resource_spans:
        resource = Resource(_attributes(of_resource.resource.attributes))
        for of_scope in of_resource.scope_spans:
            scope = InstrumentationScope(of_scope.scope.name, of_scope.scope.version or None)
            for span in of_scope.spans:
                yield _span(span, resource, scope)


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
        [Event(e.name, _attributes(e.attributes), e.time_unix_nano or ended) for e in span.events],
        [Link(other, _attributes(each.attributes)) for other, each in linked if other],
        _KINDS.get(span.kind, SpanKind.INTERNAL),
        status=Status(_STATUSES.get(span.status.code, StatusCode.UNSET)),
        start_time=started,
        end_time=ended,
        instrumentation_scope=scope,
    )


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

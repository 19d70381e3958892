"""Read responses and edit encoded requests. This is imported late, as protobuf is slow to load."""

from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from wakeline.otlp.transport import Outcome, Response
from wakeline.schema.attributes import CONTENT, OTHER_CONTENT


def parse_response(response: bytes) -> Response:
    try:
        partial = ExportTraceServiceResponse.FromString(response).partial_success
    except DecodeError:  # some receivers answer in JSON
        return Response(Outcome.ACCEPTED)
    return Response(Outcome.ACCEPTED, partial.error_message[:200], rejected=partial.rejected_spans)


def slice_spans(payload: bytes, start: int, stop: int) -> bytes:
    """The same request with only the spans from `start` to `stop`."""
    request = ExportTraceServiceRequest.FromString(payload)
    for spans in _span_lists(request):
        count = len(spans)
        del spans[max(stop, 0) :]
        del spans[: max(start, 0)]
        start, stop = start - count, stop - count
    return bytes(request.SerializeToString())


def without_content(payload: bytes) -> bytes:
    request = ExportTraceServiceRequest.FromString(payload)
    for spans in _span_lists(request):
        for span in spans:
            span.status.message = ""
            for holder in (span, *span.events):
                _strip(holder.attributes)
    return bytes(request.SerializeToString())


def without_spans(
    payload: bytes, is_unwanted: Callable[[tuple[str, str], dict[str, str]], bool]
) -> tuple[bytes, int]:
    """`is_unwanted` gets a span's ids and its text attributes. Also returns how many went."""
    request, removed = ExportTraceServiceRequest.FromString(payload), 0
    for spans in _span_lists(request):
        for place in reversed(range(len(spans))):
            span = spans[place]
            texts = {pair.key: pair.value.string_value for pair in span.attributes}
            if is_unwanted((span.trace_id.hex(), span.span_id.hex()), texts):
                del spans[place]
                removed += 1
    return bytes(request.SerializeToString()), removed


def _strip(pairs: Any) -> None:
    listed = (pair.value.array_value.values for pair in pairs if pair.key == OTHER_CONTENT)
    content = {*CONTENT, OTHER_CONTENT, *(name.string_value for names in listed for name in names)}
    for place in reversed(range(len(pairs))):
        if pairs[place].key in content:
            del pairs[place]


def _span_lists(request: ExportTraceServiceRequest) -> Iterator[Any]:
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            yield scope.spans

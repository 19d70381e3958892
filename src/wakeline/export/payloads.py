"""The rare work that needs protobuf's own messages."""

from collections.abc import Container, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from wakeline.export.answers import Answer, Verdict


def accepted(response: bytes) -> Answer:
    try:
        partial = ExportTraceServiceResponse.FromString(response).partial_success
    except DecodeError:  # some receivers answer in JSON
        return Answer(Verdict.ACCEPTED)
    return Answer(Verdict.ACCEPTED, partial.error_message[:200], rejected=partial.rejected_spans)


def part(payload: bytes, start: int, stop: int) -> bytes:
    """The same request with only the spans from `start` to `stop`."""
    request = ExportTraceServiceRequest.FromString(payload)
    for spans in _span_lists(request):
        count = len(spans)
        del spans[max(stop, 0) :]
        del spans[: max(start, 0)]
        start, stop = start - count, stop - count
    return bytes(request.SerializeToString())


def without(payload: bytes, attributes: Container[str]) -> bytes:
    request = ExportTraceServiceRequest.FromString(payload)
    for spans in _span_lists(request):
        for span in spans:
            span.status.message = ""
            for holder in (span, *span.events):
                for place in reversed(range(len(holder.attributes))):
                    if holder.attributes[place].key in attributes:
                        del holder.attributes[place]
    return bytes(request.SerializeToString())


def _span_lists(request: ExportTraceServiceRequest) -> Iterator[Any]:
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            yield scope.spans

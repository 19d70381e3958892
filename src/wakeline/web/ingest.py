"""`POST /v1/traces`: OTLP over HTTP, into the same pipeline as any other ended span."""

import gzip
import io
import os
import re
import threading
import zlib
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from wakeline.api.span_processor import SpanProcessor
from wakeline.content.capture_mode import content_mode
from wakeline.otlp import decoding
from wakeline.pipeline.screening import copy_of
from wakeline.pricing.prices import PriceBook
from wakeline.schema import attributes as attr
from wakeline.schema.enums import RUN_KINDS
from wakeline.schema.errors import StoreError
from wakeline.store import active
from wakeline.web.guard import body_of

MAX_BYTES = 32 << 20  # as sent, and after decompression

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"


class Receiver:
    def __init__(
        self,
        store: str | os.PathLike[str] | None,
        capture_content: bool | str | None,
        prices: Mapping[str, Mapping[str, float]] | None,
    ) -> None:
        content_mode(capture_content), PriceBook(prices)  # so that a wrong one fails now
        self._options = store, prices, capture_content
        self._processor: SpanProcessor | None = None
        self._starting = threading.Lock()

    async def receive(self, request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        try:
            if kind not in (_JSON, _PROTOBUF) or encoding not in ("identity", "gzip"):
                raise HTTPException(415, f"Send {_PROTOBUF} or {_JSON}, plain or with gzip.")
            body = await body_of(request, MAX_BYTES)
            rejected = await run_in_threadpool(self._take, body, kind == _JSON, encoding == "gzip")
        except HTTPException as error:
            return _answer(Status(message=error.detail), kind, error.status_code, error.headers)
        answer = ExportTraceServiceResponse()
        if rejected:
            answer.partial_success.rejected_spans = rejected
            answer.partial_success.error_message = "Their ids or times are not valid."
        return _answer(answer, kind, 200)

    def _take(self, body: bytes, is_json: bool, is_zipped: bool) -> int:
        """Returns how many spans were rejected."""
        try:
            if is_zipped:
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
            if len(body) > MAX_BYTES:
                raise HTTPException(413, f"The body unpacks to over {MAX_BYTES >> 20} MiB.")
            spans = list(decoding.spans_of(decoding.parse(body, is_json=is_json)))
        except (ValueError, OSError, EOFError, zlib.error) as error:
            raise HTTPException(400, f"The body is not an OTLP request: {error}"[:500]) from None
        try:
            # The sender keeps a batch that is refused, where we could hold only so many.
            if failure := active.require().writer.failure:
                raise failure
        except StoreError:
            raise HTTPException(503, "The store cannot be written.", {"retry-after": "5"}) from None
        with self._starting:
            self._processor = processor = self._processor or SpanProcessor(None, *self._options)
        for span in filter(None, spans):
            processor.on_end(_without_claims(span))
        return spans.count(None)


def _without_claims(span: ReadableSpan) -> ReadableSpan:
    """A span's place in its trace says which run it is in. It cannot name a process's run."""
    attributes = dict(span.attributes or {})
    if attr.RUN_ID not in attributes and attr.RUN_PARENT_ID not in attributes:
        return span
    run_id = str(attributes.pop(attr.RUN_ID, ""))
    attributes.pop(attr.RUN_PARENT_ID, None)
    # A name that a person chose may be one that a process is about to use.
    if str(attributes.get(attr.KIND)) in RUN_KINDS and re.fullmatch("[0-9a-f]{32}", run_id):
        attributes[attr.RUN_ID] = run_id
    return copy_of(span, attributes=attributes)


def _answer(
    message: Any, kind: str, status: int, headers: Mapping[str, str] | None = None
) -> Response:
    if kind == _JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, headers, _JSON)
    return Response(message.SerializeToString(), status, headers, _PROTOBUF)

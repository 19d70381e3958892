"""`POST /v1/traces`: OTLP over HTTP. A 200 is sent once the spans are in the store."""

import gzip
import io
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import anyio.to_thread
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from wakeline._runtime.faults import count_drop
from wakeline._runtime.settings import settings
from wakeline.content.capture_mode import content_mode
from wakeline.otlp import decoding
from wakeline.pipeline.intake import Intake
from wakeline.pricing.prices import PriceBook
from wakeline.schema.errors import StoreError
from wakeline.store import active
from wakeline.store.engine import report_outage

MAX_BYTES = 20 << 20  # as sent, and after decompression
MAX_SPANS = 50_000
MAX_WAITING = 64  # requests

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_RETRY = {"retry-after": "2"}


class Receiver:
    def __init__(
        self, capture_content: bool | str | None, prices: Mapping[str, Mapping[str, float]] | None
    ) -> None:
        inherits = capture_content is None and settings.content_on_spans
        keeps_content = inherits or content_mode(capture_content).on_spans
        self._intake = Intake(None if prices is None else PriceBook(prices), keeps_content)
        # Requests wait for their turn without a thread, which the pages need.
        self._turn = anyio.CapacityLimiter(1)

    async def receive(self, request: Request, body: bytes) -> Response:
        if request.method != "POST":
            raise HTTPException(405, "Send spans with POST.", {"allow": "POST"})
        kind = _content_type(request)
        encoding = request.headers.get("content-encoding", "").strip().lower()
        if kind not in (_JSON, _PROTOBUF) or encoding not in ("", "identity", "gzip"):
            raise HTTPException(415, f"Send {_PROTOBUF} or {_JSON}, plain or with gzip.")
        if self._turn.statistics().tasks_waiting >= MAX_WAITING:
            raise HTTPException(503, "Spans come faster than they can be stored.", _RETRY)
        refused = await anyio.to_thread.run_sync(
            self._take, body, kind == _JSON, encoding == "gzip", limiter=self._turn
        )
        answer = ExportTraceServiceResponse()
        for cause, count in refused.items():
            count_drop("spans", cause, count)
        if refused:
            causes = "; ".join(f"{count} because {cause}" for cause, count in refused.items())
            answer.partial_success.rejected_spans = refused.total()
            answer.partial_success.error_message = f"Spans were refused: {causes}."
        return _answer(request, answer, 200)

    def _take(self, body: bytes, is_json: bool, is_zipped: bool) -> Counter[str]:
        try:
            if is_zipped:
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
            if len(body) > MAX_BYTES:
                raise HTTPException(413, f"The body unpacks to over {MAX_BYTES >> 20} MiB.")
            request = decoding.parse(body, is_json=is_json)
        except (ValueError, OSError, EOFError, zlib.error) as error:
            raise HTTPException(400, f"The body is not an OTLP request: {error}"[:500]) from None
        if (count := decoding.count(request)) > MAX_SPANS:
            raise HTTPException(413, f"Send at most {MAX_SPANS:,} spans at a time.")
        spans = list(decoding.spans_of(request))
        invalid = Counter({"their ids or times are not valid": count - len(spans)})
        try:
            return invalid + (self._intake.take(active.require(), spans) if spans else Counter())
        except StoreError as error:
            report_outage(error)  # the cause names the store, which is not the sender's to know
            raise HTTPException(503, "The store cannot be written now.", _RETRY) from None


def refusal(request: Request, error: HTTPException) -> Response:
    return _answer(request, Status(message=error.detail), error.status_code, error.headers)


def _content_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _answer(
    request: Request, message: Any, status: int, headers: Mapping[str, str] | None = None
) -> Response:
    if _content_type(request) == _JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, headers, _JSON)
    return Response(message.SerializeToString(), status, headers, _PROTOBUF)

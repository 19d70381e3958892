"""The client of the official OTLP/HTTP exporter, made to send ready bytes and show the response."""

import math
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from wakeline._runtime import otel_internals
from wakeline.otlp import direct_http
from wakeline.otlp.transport import Outcome, Response, Transport

_RETRYABLE = frozenset({429, 502, 503, 504})
_ALL_ACCEPTED = (b"", b"\x0a\x00")  # no partial success, or an empty one, as the Collector sends
_HINTS = {
    **dict.fromkeys((301, 302, 303, 307, 308), "a redirect, which OTLP does not follow"),
    **dict.fromkeys((401, 403), "check OTEL_EXPORTER_OTLP_HEADERS"),
    **dict.fromkeys((404, 405), "check the endpoint's path"),
}


def connect(endpoint: str, **options: Any) -> Transport:
    if client := direct_http.client("traces", endpoint, **options):
        return HttpTransport(client)
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    from wakeline.otlp.public_transport import PublicTransport

    return PublicTransport(OTLPSpanExporter(endpoint, **options))


class HttpTransport:
    def __init__(self, client: otel_internals.HttpClient) -> None:
        self._client = client

    def shutdown(self) -> None:
        self._client.shutdown()

    def send(self, request: bytes) -> Response:
        result = self._client.post(request)
        status = result.status_code
        if status is None:
            return Response(Outcome.RETRY, _root_cause(result.error))
        headers, body = result.headers(), result.content()
        cause = f"HTTP {status} ({_HINTS[status]})" if status in _HINTS else f"HTTP {status}"
        if 200 <= status < 300:
            if body and "html" in headers.get("content-type", ""):
                return Response(Outcome.REFUSED, "a web page, so it is not an OTLP receiver")
            return Response(Outcome.ACCEPTED) if body in _ALL_ACCEPTED else _parsed(body)
        if status in _RETRYABLE:
            return Response(Outcome.RETRY, cause, _seconds(headers.get("retry-after", "")))
        # The Collector answers 400 to a body past its limit.
        if status == 413 or (status == 400 and b"too large" in body):
            return Response(Outcome.TOO_LARGE, cause)
        if status == 400 and b"to an HTTPS server" in body:
            return Response(Outcome.REFUSED, f"{cause} (the endpoint needs https://)")
        return Response(Outcome.INVALID if status in (400, 422) else Outcome.REFUSED, cause)


def _parsed(body: bytes) -> Response:
    from wakeline.otlp.protobuf_messages import parse_response

    return parse_response(body)


def _root_cause(error: BaseException | None) -> str:
    """Not the outer messages: they quote the URL, which may hold a credential."""
    if isinstance(error, UnicodeEncodeError):
        return "OTEL_EXPORTER_OTLP_HEADERS has a character that HTTP cannot send"
    name = type(error).__name__
    where = ", at the proxy" if name == "ProxyError" else ""
    while error:
        if isinstance(error, OSError) and isinstance(error.strerror, str):
            name = error.strerror
        wrapped = (each for each in error.args if isinstance(each, BaseException))
        error = error.__cause__ or error.__context__ or next(wrapped, None)
    return name + where


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError):
        seconds = float(retry_after)
        return seconds if math.isfinite(seconds) else None
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None

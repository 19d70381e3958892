"""The official OTLP/gRPC exporter, made to send ready bytes once and to show the response."""

from typing import Any

from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import RpcError, StatusCode
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SpanExporter

from wakeline._runtime import otel_internals
from wakeline.otlp.protobuf_messages import parse_response
from wakeline.otlp.public_transport import PublicTransport
from wakeline.otlp.transport import Outcome, Response, Transport

_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def connect(**options: Any) -> Transport:
    # A shared connection would keep its own back-off, up to 2 minutes, after we reconnect.
    unshared = (("grpc.use_local_subchannel_pool", 1),)
    exporter = OTLPSpanExporter(**options, channel_options=unshared)  # type: ignore[arg-type]
    channel = otel_internals.grpc_channel(exporter)
    return GrpcTransport(exporter, channel) if channel else PublicTransport(exporter)


class GrpcTransport:
    def __init__(self, exporter: SpanExporter, channel: otel_internals.GrpcChannel) -> None:
        self._exporter, self._channel = exporter, channel

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def send(self, request: bytes) -> Response:
        try:
            return parse_response(self._channel.call(_METHOD, request))
        except RpcError as error:
            code, details, retry_after = error.code(), error.details() or "", _retry_after(error)
        cause = f"gRPC {code.name}"
        if code is StatusCode.RESOURCE_EXHAUSTED and retry_after is None:
            too_large = "larger than max" in details or "too large" in details
            return Response(Outcome.TOO_LARGE if too_large else Outcome.REFUSED, cause)
        if code is StatusCode.UNAVAILABLE:
            self._channel.reconnect()
        if code in self._channel.retryable:
            return Response(Outcome.RETRY, cause, retry_after)
        return Response(
            Outcome.INVALID if code is StatusCode.INVALID_ARGUMENT else Outcome.REFUSED, cause
        )


def _retry_after(error: RpcError) -> float | None:
    trailers, info = dict(error.trailing_metadata() or ()), RetryInfo()
    details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
    if "google.rpc.retryinfo-bin" in trailers:
        info.ParseFromString(trailers["google.rpc.retryinfo-bin"])
    elif not any(detail.Unpack(info) for detail in details):
        return None
    return float(info.retry_delay.ToNanoseconds() / 1e9)

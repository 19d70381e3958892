"""What a collector's answer means for the spans that were sent."""

from enum import Enum, auto
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, Protocol

from wakeline.export.endpoint import Destination
from wakeline.export.otel_variables import exporter_options
from wakeline.store import forks


class Verdict(Enum):
    ACCEPTED = auto()
    RETRY = auto()  # down or overloaded
    TOO_LARGE = auto()
    INVALID = auto()  # the data is at fault, so it can never be sent
    REFUSED = auto()  # OTLP forbids a retry, but a person may mend the address or the key


class Answer(NamedTuple):
    verdict: Verdict
    cause: str = ""
    retry_after: float | None = None
    rejected: int = 0  # the spans that a partial success leaves out


class Transport(Protocol):
    def send(self, request: bytes) -> Answer:
        """Make one attempt."""

    def shutdown(self) -> None: ...


def import_before_exit() -> None:
    """The gRPC exporters need the logs SDK, whose import fails once Python has begun to exit."""
    renamed = find_spec("opentelemetry.sdk.logs")
    import_module("opentelemetry.sdk.logs" if renamed else "opentelemetry.sdk._logs")


def connect(destination: Destination) -> Transport:
    with forks.postponed():
        options = exporter_options("traces", destination.protocol)
        if destination.protocol == "grpc":
            from wakeline.export.over_grpc import GrpcTransport

            return GrpcTransport(endpoint=destination.url, **options)
        from wakeline.export.over_http import HttpTransport

        return HttpTransport(endpoint=destination.url, **options)

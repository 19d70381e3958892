"""What a collector's answer means for the spans that were sent."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from wakeline.export.endpoint import Destination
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


def connect(destination: Destination) -> Transport:
    with forks.postponed():
        if destination.protocol == "grpc":
            from wakeline.export.over_grpc import GrpcTransport

            return GrpcTransport(endpoint=destination.url)
        from wakeline.export.over_http import HttpTransport

        return HttpTransport(endpoint=destination.url)

"""What the exporters of all signals share: a collector's response, and the official exporters."""

import logging
import threading
import time
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from wakeline._runtime import otel_internals, randomness
from wakeline.otlp import otel_variables

_GRPC_LOGGER = "opentelemetry.exporter.otlp.proto.grpc.exporter"
_NO_SUCH_SERVICE = ("HTTP 404", "HTTP 405", "UNIMPLEMENTED")
ASK_AGAIN_AFTER = 600.0  # seconds; a proxy may answer so while its collector starts

_attempt = threading.local()


class Outcome(Enum):
    ACCEPTED = auto()
    RETRY = auto()  # down or overloaded
    TOO_LARGE = auto()
    INVALID = auto()  # the data is at fault, so it can never be sent
    REFUSED = auto()  # OTLP forbids a retry, but a person may mend the address or the key


class Response(NamedTuple):
    outcome: Outcome
    cause: str = ""
    retry_after: float | None = None
    rejected: int = 0  # the spans that a partial success leaves out


class Transport(Protocol):
    def send(self, request: bytes) -> Response:
        """Make one attempt."""

    def shutdown(self) -> None: ...


class OptionalSignal:
    """Metrics or logs, which a back end for traces does not take. That is no fault.

    It is one if the address was given for this signal, or has taken it before.
    """

    def __init__(self, signal: str) -> None:
        self._expected = bool(otel_variables.text(otel_variables.for_signal(signal, "ENDPOINT")[0]))
        self._declined_until = float("-inf")

    @property
    def is_declined(self) -> bool:
        return time.monotonic() < self._declined_until

    def export(self, exporter: Any, data: object) -> str | None:
        """As `export_silently`, but that the signal is declined is no failure."""
        refusal = export_silently(exporter, data)
        if refusal in _NO_SUCH_SERVICE and not self._expected:
            self._declined_until = time.monotonic() + ASK_AGAIN_AFTER
            return None
        self._expected |= refusal is None
        return refusal


def import_before_exit() -> None:
    """The gRPC exporters need the logs SDK, whose import fails once Python has begun to exit."""
    otel_internals.logs_module("opentelemetry.sdk.{}logs")


def export_silently(exporter: Any, data: object) -> str | None:
    """Return the collector's last status if the export failed.

    The official exporters log each retry, with the whole URL. This holds that back, so that the
    caller can warn once. A host's exporters still log.
    """
    for name in type(exporter).__module__, _GRPC_LOGGER, otel_internals.HTTP_CLIENT:
        logger = logging.getLogger(name)
        if _capture_status not in logger.filters:  # ahead of the SDK's, which drops repeats
            logger.filters = [_capture_status, *logger.filters]
        randomness.divert(name)  # the jitter between its retries
    _attempt.status = "no answer"
    try:
        result = randomness.privately(exporter.export, data)
        succeeded = result.name == "SUCCESS" if isinstance(result, Enum) else result.success
        return None if succeeded else _attempt.status
    finally:
        del _attempt.status


def _capture_status(record: logging.LogRecord) -> bool:
    if not hasattr(_attempt, "status"):
        return True
    for argument in record.args or ():
        if isinstance(argument, int | Enum):
            _attempt.status = getattr(argument, "name", f"HTTP {argument}")
    return False

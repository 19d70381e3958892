"""The OpenTelemetry logs signal: to our endpoint if one is set, else to the host's provider."""

import threading
import time
from collections.abc import Mapping
from inspect import signature
from typing import Any, NamedTuple, cast

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource

from wakeline._runtime import forks, otel_internals
from wakeline._runtime.backlog import Backlog, Undelivered
from wakeline._runtime.diagnostics import COMMS
from wakeline._runtime.faults import contained
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.otlp import otel_variables
from wakeline.otlp.endpoint import Destination, LogTarget
from wakeline.otlp.transport import OptionalSignal, import_before_exit
from wakeline.schema.attributes import SCOPE
from wakeline.schema.version import __version__

# An event may hold a whole conversation, so few wait, and few share a request.
MAX_WAITING = 1000
BATCH = 8

_SEVERITIES = {"debug": 5, "info": 9, "warning": 13, "error": 17, "critical": 21}


class LogRecord(NamedTuple):
    event_name: str | None
    attributes: Mapping[str, Any]
    trace_id: str | None  # ids are in hex
    span_id: str | None
    time_ns: int
    level: str = "info"
    body: str | None = None


def _api() -> Any:
    return otel_internals.logs_module("opentelemetry.{}logs")


def _write(logger: Any, record: LogRecord) -> None:
    span = trace.INVALID_SPAN
    if record.trace_id and record.span_id:
        ids = int(record.trace_id, 16), int(record.span_id, 16)
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        span = trace.NonRecordingSpan(trace.SpanContext(*ids, is_remote=False, trace_flags=flags))
    logger.emit(
        timestamp=record.time_ns,
        context=trace.set_span_in_context(span, context.Context()),
        severity_number=_api().SeverityNumber(_SEVERITIES.get(record.level, 9)),
        severity_text=record.level.upper(),
        body=record.body,
        attributes={name: value for name, value in record.attributes.items() if value is not None},
        event_name=record.event_name,
    )


class _Sender(threading.local):
    """The SDK builds the records and the official exporter sends them, on the calling thread.

    The SDK's own batching is not used, as it neither counts what it loses nor keeps a deadline.
    """

    def __init__(
        self, destination: Destination, resource: Resource | None, signal: OptionalSignal
    ) -> None:
        self.destination, self.resource, self.signal = destination, resource, signal
        self.connected = False

    def __call__(self, records: list[LogRecord]) -> None:
        if not self.signal.is_declined:
            self._send(records)
        if self.signal.is_declined and not records[0].event_name:  # the user asked for these
            where = self.destination.label
            raise Undelivered(f"could not deliver to {where}, which takes no logs")

    def _send(self, records: list[LogRecord]) -> None:
        if not self.connected:
            with forks.postponed():
                self._connect()
        started = time.perf_counter()
        self.built.clear()
        for record in records:
            _write(self.logger, record)
        built = self.built.get_finished_logs()
        refusal = self.signal.export(self.exporter, built) if built else None
        if COMMS.on and records[0].event_name:  # a line about sent log lines would feed itself
            seconds = time.perf_counter() - started
            sent = not (refusal or self.signal.is_declined)
            COMMS.write("export.events", events=len(records), sent=sent, seconds=seconds)
        if refusal:
            raise Undelivered(f"could not deliver to {self.destination.label} ({refusal})")

    def _connect(self) -> None:
        otel_internals.suppress_instrumentation()
        export = otel_internals.logs_module("opentelemetry.sdk.{}logs.export")
        sdk, limits = otel_internals.logs_module("opentelemetry.sdk.{}logs"), {}
        if "log_record_limits" in signature(sdk.LoggerProvider).parameters:
            limits["log_record_limits"] = sdk.LogRecordLimits(**otel_variables.log_record_limits())
        provider = sdk.LoggerProvider(self.resource, shutdown_on_exit=False, **limits)
        self.built = export.InMemoryLogRecordExporter()
        provider.add_log_record_processor(export.SimpleLogRecordProcessor(self.built))
        self.logger = provider.get_logger(SCOPE, __version__)
        package = f"opentelemetry.exporter.otlp.proto.{self.destination.protocol}"
        options = otel_variables.exporter_options("logs", self.destination.protocol)
        exporter = otel_internals.logs_module(package + ".{}log_exporter").OTLPLogExporter
        self.exporter = exporter(self.destination.url, **options)
        self.connected = True


class _LogExport(Part):
    stage = Stage.LOG_EXPORT

    def __init__(self) -> None:
        target = cast(LogTarget, runtime.find(LogTarget))
        self.send = _Sender(target.destination, target.resource, OptionalSignal("logs"))
        self.backlog = Backlog(
            "log events", "the exporter", self.send, batch=BATCH, limit=MAX_WAITING
        )

    def flush(self, timeout: float) -> bool:
        return self.backlog.flush(timeout)

    def close(self) -> None:
        self.backlog.close()


def _export() -> _LogExport | None:
    return runtime.get(_LogExport) if runtime.find(LogTarget) else None


def emit(
    name: str, attributes: Mapping[str, Any], *, trace_id: str | None, span_id: str | None
) -> None:
    """Emit a log-based event about a span, without its `None` values. It never raises or waits."""
    with contained("emitting a log-based event"):
        record = LogRecord(name, attributes, trace_id, span_id, time.time_ns())
        if export := _export():
            import_before_exit()
            export.backlog.put(record)
        else:
            send([record])


def send(records: list[LogRecord]) -> None:
    """Deliver now. With an endpoint this waits for it, so it belongs on a background thread."""
    if export := _export():
        export.send(records)
        return
    logger = _api().get_logger_provider().get_logger(SCOPE, __version__)
    for record in records:
        _write(logger, record)

"""The span processor that wakeline adds to a provider. It passes spans on to the queue."""

from collections.abc import Callable
from typing import Literal

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from wakeline._runtime.faults import report
from wakeline.calls import foreign
from wakeline.calls.light_spans import LightSpan
from wakeline.otlp.endpoint import Endpoint
from wakeline.otlp.span_queue import SpanQueue
from wakeline.pipeline import kept_traces, scope
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr

HostSpans = Literal["all", "runs", "none"]

# A provider that shuts down at exit must not hold the process up for a dead collector.
SHUTDOWN_SECONDS = 1.0


def _is_ours(span: ReadableSpan) -> bool:
    source = span.instrumentation_scope
    return source is not None and source.name == attr.SCOPE


def _host_exports(span: object, endpoint: Endpoint | None) -> bool:
    """Whether the span's own provider sends it there. The host may add an exporter at any time."""
    if endpoint is None:
        return False
    if isinstance(span, LightSpan):
        processor: object = span._tracer.span_processor
    else:
        processor = getattr(span, "_span_processor", None)
    for each in getattr(processor, "_span_processors", ()):
        if (exporter := getattr(each, "span_exporter", None)) and endpoint.is_served_by(exporter):
            return True
    return False


class Pipeline(SpanProcessor):
    """A processor cannot be taken off a provider again, so with no `queue` this one idles."""

    def __init__(self) -> None:
        self.queue: SpanQueue | None = None
        self.host_spans: HostSpans = "runs"
        # Makes a call of someone else's span, if the span says that it is one.
        self.adopt: Callable[[trace.Span], None] | None = None

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self.queue is None or _is_ours(span):
            return
        try:
            parent = trace.get_current_span(parent_context)
            above: foreign.Note | None = getattr(parent, foreign.NOTE, None)
            if above and above.read:
                above.read(parent)
            note = foreign.Note(above.parent if above and above.skipped else span.parent)
            setattr(span, foreign.NOTE, note)
            setattr(span, scope.SPAN_TAG, scope.current(parent))
            if self.adopt:
                note.read = self.adopt
                self.adopt(span)
        except Exception as error:
            report("reading someone else's span", error)

    def _on_ending(self, span: Span) -> None:
        # `on_end` gets a copy, without the note.
        if (note := getattr(span, foreign.NOTE, None)) is None:
            return
        try:
            if note.read and self.queue:
                note.read(span)
            on_end, note.on_end, note.read = note.on_end, None, None
            if on_end:
                on_end()
            if not note.claimed:
                self._pass_on(span, getattr(span, scope.SPAN_TAG, None))
        except Exception as error:
            report("passing on someone else's span", error)

    def take(self, span: ReadableSpan, call: CallRecord) -> None:
        """Take the span of a finished call, which alone knows what others have written on it."""
        if (queue := self.queue) is not None:
            queue.add(span, export=not _host_exports(call.span, queue.endpoint))
        kept_traces.collect(span, call)

    def _pass_on(self, span: Span, enclosing: CallRecord | None) -> None:
        keep = enclosing is not None and enclosing.run is not None and self.host_spans != "none"
        if (queue := self.queue) is not None and (keep or self.host_spans == "all"):
            copy = foreign.plain_copy(span, enclosing)
            queue.add(copy, keep=keep, export=not _host_exports(span, queue.endpoint))
            if keep and enclosing:
                kept_traces.collect(copy, enclosing)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self.queue is None or self.queue.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if self.queue is not None:
            self.queue.flush(SHUTDOWN_SECONDS)


pipeline = Pipeline()

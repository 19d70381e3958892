"""Follow other people's spans as they start and end, so that budgets count them at once."""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span

from wakeline._runtime.faults import report
from wakeline._runtime.otel_internals import EndingProcessor
from wakeline._runtime.state import runtime
from wakeline.calls import delivery, foreign
from wakeline.otlp.span_queue import SpanQueue
from wakeline.pipeline import scope

# A provider that shuts down at exit must not hold the process up for a dead collector.
SHUTDOWN_SECONDS = 1.0


def started(span: Span, parent_context: Context | None) -> None:
    """This and `ending` may be called twice for one span."""
    # Many programs have no spans but wakeline's, which do not come here.
    from wakeline.calls import adoption
    from wakeline.pipeline import screening

    if screening.is_ours(span) or hasattr(span, foreign.NOTE):
        return
    try:
        parent = trace.get_current_span(parent_context)
        above: foreign.Note | None = getattr(parent, foreign.NOTE, None)
        if above and above.read:
            above.read(parent)
        note = foreign.Note(above.parent if above and above.skipped else span.parent, adoption.read)
        note.given = scope.labels(None)
        setattr(span, foreign.NOTE, note)
        setattr(span, scope.SPAN_TAG, scope.current(parent))
        adoption.read(span)
    except Exception as error:
        report("reading someone else's span", error)


def ending(span: Span) -> None:
    note: foreign.Note | None = getattr(span, foreign.NOTE, None)
    if note is None or note.ended:
        return
    try:
        if note.read:
            note.read(span)
        on_end, note.on_end, note.read, note.ended = note.on_end, None, None, True
        if on_end:
            on_end()
        if not note.claimed:
            delivery.take_plain(span)
    except Exception as error:
        report("passing on someone else's span", error)


class SpanHook(EndingProcessor):
    """A processor cannot be taken off a provider again, so after `shutdown()` this one idles."""

    def __init__(self) -> None:
        super().__init__(ending)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if runtime.find(SpanQueue) is not None:
            super().on_start(span)
            started(span, parent_context)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        queue = runtime.find(SpanQueue)
        return queue is None or queue.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if queue := runtime.find(SpanQueue):
            queue.flush(SHUTDOWN_SECONDS)

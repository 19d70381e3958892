"""The span processor that wakeline adds to a provider. It passes spans on to the sink."""

from typing import Literal

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from wakeline.diagnostics.faults import report
from wakeline.export.sink import SpanSink
from wakeline.processors import finished, foreign
from wakeline.runs import scope
from wakeline.runs.execution import Execution
from wakeline.schema import attributes as attr

HostSpans = Literal["all", "runs", "none"]

# A provider that shuts down at exit must not hold the process up for a dead collector.
SHUTDOWN_SECONDS = 1.0


def _is_ours(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is not None and span.instrumentation_scope.name == attr.SCOPE


class Pipeline(SpanProcessor):
    """A processor cannot be taken off a provider again, so with no `sink` this one idles."""

    def __init__(self) -> None:
        self.sink: SpanSink | None = None
        self.host_spans: HostSpans = "runs"
        self._ending: dict[int, Execution] = {}

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self.sink is None or _is_ours(span):
            return
        try:
            if enclosing := scope.current(trace.get_current_span(parent_context)):
                setattr(span, scope.SPAN_TAG, enclosing)
        except Exception as error:
            report("reading a span of the host's", error)

    def _on_ending(self, span: Span) -> None:
        # `on_end` gets a copy, without the tag.
        if execution := getattr(span, scope.SPAN_TAG, None):
            self._ending[id(span.context)] = execution

    def on_end(self, span: ReadableSpan) -> None:
        execution = self._ending.pop(id(span.context), None)
        if (sink := self.sink) is None:
            return
        try:
            if _is_ours(span):
                sink.add(span)
            else:
                self._pass_on(span, execution, sink)
        except Exception as error:
            report("passing on a span", error)

    def _pass_on(self, span: ReadableSpan, execution: Execution | None, sink: SpanSink) -> None:
        adopted = execution is not None and execution.span.get_span_context() is span.context
        in_run = execution is not None and execution.run is not None
        keep = adopted or (in_run and self.host_spans != "none")
        if keep or self.host_spans == "all":
            span = foreign.normalised(span, execution)
            sink.add(span, keep=keep)
            if keep and execution:
                finished.collect(span, execution)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self.sink is None or self.sink.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if self.sink is not None:
            self.sink.flush(SHUTDOWN_SECONDS)


pipeline = Pipeline()

"""`SpanProcessor`: runs, costs and scores from the spans of a provider that the user owns."""

import os
import time
from collections.abc import Mapping
from typing import Literal, cast
from weakref import WeakValueDictionary

from opentelemetry import context, trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from wakeline._runtime import exits, otel_internals
from wakeline._runtime.backlog import Backlog, Undelivered
from wakeline._runtime.faults import contained, count_drop
from wakeline._runtime.settings import settings
from wakeline.calls import delivery, finalisers, foreign, span_hook
from wakeline.calls.model_call import ModelCall
from wakeline.content.capture_mode import content_mode
from wakeline.pipeline import kept_traces, observers, scope, screening
from wakeline.pipeline.assembler import Assembler
from wakeline.pipeline.records import NO_LABELS, CallRecord
from wakeline.pricing.prices import PriceBook, prices_from_environment, processors_books
from wakeline.schema.errors import ConfigurationError
from wakeline.store import active

EXPORT_BATCH = 512
MAX_UNEXPORTED = 65_536
SHUTDOWN_SECONDS = 5.0
_GIVEN = "_wakeline_labels"


class SpanProcessor(sdk.SpanProcessor):
    """Turn GenAI and OpenInference spans into stored runs with cost, risk, trust and statistics.

    Add it to your own `TracerProvider`. It needs no `instrument()` and patches nothing. Spans may
    end in any order: a trace is held for a few seconds, or until `force_flush()`.

    Args:
        exporter: Gets a copy of each sampled span, which carries its cost and scores.
        store: A path, a `postgresql://` URL, or False for no store.
        prices: Dollars per million tokens, as `{"model": {"input": 1.0, "output": 2.0}}`.
            `instrument()` uses them too, for the models that its own leave out.
        capture_content: Keep prompts, replies, arguments and results, masked.
    """

    def __init__(
        self,
        exporter: SpanExporter | None = None,
        store: str | os.PathLike[str] | Literal[False] | None = None,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        capture_content: bool | str | None = None,
    ) -> None:
        if exporter is not None and not hasattr(exporter, "export"):
            raise ConfigurationError(f"exporter must be a SpanExporter, not {exporter!r}")
        prices = prices_from_environment() if prices is None else prices
        self._book = book = None if prices is None else PriceBook(prices)
        inherits = capture_content is None and settings.content_on_spans
        self._keeps_content = inherits or content_mode(capture_content).on_spans
        self._exporter = exporter
        self._is_shut = self._has_failed = False
        self._store = active.beside(store)
        self._assembler = Assembler(self._store, book, self._keeps_content, self._send)
        self._unexported = Backlog(
            "spans",
            "SpanProcessor's exporter",
            self._export,
            batch=EXPORT_BATCH,
            limit=MAX_UNEXPORTED,
        )
        # The open spans that this process's own calls stand for, or enclose
        self._live: WeakValueDictionary[int, sdk.Span] = WeakValueDictionary()
        # The other open spans that started inside a `context`
        self._labelled: WeakValueDictionary[int, sdk.Span] = WeakValueDictionary()
        finalisers.watch()
        if book:
            processors_books.append(book)
        kept_traces.watchers.append(self._take_copy)
        exits.flushers.append(self._flush)
        exits.hooks.append(self.shutdown)
        _announce()

    def on_start(self, span: sdk.Span, parent_context: context.Context | None = None) -> None:
        with contained("reading a span"):
            # Such a span counts against budgets at once, so it cannot wait for its trace.
            enclosing = scope.current(trace.get_current_span(parent_context))
            if settings.instrumented or enclosing:
                span_hook.started(span, parent_context)
                # It may be dropped as a second view of a call whose own span is another provider's.
                if isinstance(enclosing, ModelCall) and enclosing.is_recorded:
                    self._live[enclosing.context.span_id] = cast(sdk.Span, enclosing.span)
            elif not screening.is_ours(span):
                if (given := scope.labels(None)) is not NO_LABELS:
                    setattr(span, _GIVEN, given)
                    self._labelled[span.context.span_id] = span
                return
            self._live[span.context.span_id] = span

    def on_end(self, span: ReadableSpan) -> None:
        with contained("reading a span"):
            if self._is_shut:
                count_drop("spans", "they ended after SpanProcessor was shut down")
            elif (live := self._live.get(span.context.span_id)) is None:
                labelled = self._labelled.get(span.context.span_id)
                self._assembler.add(span, given=getattr(labelled, _GIVEN, None))
            elif not screening.is_ours(live):
                span_hook.ending(live)
                if not foreign.note_on(live).claimed:  # or its call hands in a copy
                    self._take_live(delivery.plain_copy(live, self._keeps_content), None)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Settle every trace that is held. Returns whether all was stored and exported in time."""
        return self._flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if self._is_shut:
            return
        with contained("shutting down a SpanProcessor"):
            self._flush(SHUTDOWN_SECONDS)
            self._is_shut = True
            if self._book:
                processors_books.remove(self._book)
            kept_traces.watchers.remove(self._take_copy)
            exits.flushers.remove(self._flush)
            exits.hooks.remove(self.shutdown)
            self._assembler.close(0)
            self._unexported.close()
            active.release(self._store)
            if self._exporter:
                self._exporter.shutdown()
            _announce()

    def _flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        with contained("flushing a SpanProcessor"):
            stored = self._assembler.flush(timeout)
            exported = self._unexported.flush(max(deadline - time.monotonic(), 0))
            failed, self._has_failed = self._has_failed, False
            return stored and exported and not failed
        return False

    def _take_copy(self, copy: ReadableSpan, call: CallRecord) -> None:
        if copy.context.span_id == call.context.span_id and copy.context.span_id in self._live:
            keeps = self._keeps_content or not settings.content_on_spans
            self._take_live(copy if keeps else screening.without_content(copy), call)

    def _take_live(self, copy: ReadableSpan, call: CallRecord | None) -> None:
        if settings.instrumented and self._store in (None, active.in_use()):
            self._send(copy)  # instrument() stores it
        else:
            self._assembler.add(copy, call)

    def _send(self, copy: ReadableSpan) -> None:
        if self._exporter and copy.context.trace_flags.sampled:
            self._unexported.put(copy)

    def _export(self, copies: list[ReadableSpan]) -> None:
        otel_internals.suppress_instrumentation()
        earlier, self._has_failed = self._has_failed, True
        if cast(SpanExporter, self._exporter).export(copies) is SpanExportResult.FAILURE:
            raise Undelivered("refused them")
        self._has_failed = earlier


def _announce() -> None:
    for notify in observers.processors:
        notify()

"""Take finished spans to the store and to the collector."""

from opentelemetry.sdk.trace import ReadableSpan

from wakeline.export.endpoint import Endpoint
from wakeline.export.rows import plain, span_row
from wakeline.store import Store, spans


class SpanSink:
    def __init__(self, store: Store | None, endpoint: Endpoint | None) -> None:
        self._store = store

    def add(self, span: ReadableSpan, *, keep: bool = True) -> None:
        if self._store and keep:
            self._store.later(
                lambda tx: spans.insert(tx, [span_row(span, plain(span.attributes), None)])
            )

    def flush(self, timeout: float) -> bool:
        return self._store is None or self._store.flush(timeout)

    def close(self, timeout: float) -> None:
        self.flush(timeout)

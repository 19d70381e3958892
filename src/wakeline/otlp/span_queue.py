"""Take finished spans to the store and to the collector, off the caller's thread."""

import math
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING

from wakeline._runtime import exits
from wakeline._runtime.faults import count_drop, report
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import acquired
from wakeline._runtime.worker import Worker
from wakeline.otlp.encoding import ResourceScope, encode_span
from wakeline.otlp.endpoint import Endpoint
from wakeline.otlp.exporter import Exporter
from wakeline.otlp.plain_spans import EndedSpan, PlainSpan
from wakeline.otlp.span_rows import as_dict, span_row
from wakeline.store.engine import Job, Row
from wakeline.store.outbox import Batch

if TYPE_CHECKING:
    from wakeline.store import Store

DELAY = 0.25  # less than the writer's, so that spans and their runs share one commit
DELAY_WITHOUT_A_STORE = 1.5  # they are then sent at once, so that a batch wakes each thread once
HURRIED_FLUSH = 1.0
SPANS_PER_STEP = 1024
# Past this, each caller encodes a few spans too, so that none can outrun the encoder.
ENCODE_INLINE_AT = 4096
MAX_QUEUED = 32_768
MAX_BATCH_BYTES = 1 << 20
MAX_UNSTORED = 64 << 20
ROW_OVERHEAD = 700
MAX_SCOPES = 256
MAX_ENCODING = 10.0  # seconds that a full queue may take on a busy machine

_Queued = tuple[EndedSpan, bool, bool, str | None]  # the arguments of `add`

open_queues: "weakref.WeakSet[SpanQueue]" = weakref.WeakSet()


class SpanQueue(ForkAware):
    def __init__(self, store: "Store | None", endpoint: Endpoint | None) -> None:
        self._store, self.stores, self.endpoint = store, store is not None, endpoint
        self._exporter = Exporter(endpoint.traces, store) if endpoint and endpoint.traces else None
        self._worker = Worker("spans", self._step, DELAY if store else DELAY_WITHOUT_A_STORE)
        self._scopes: dict[tuple[int, int], ResourceScope] = {}
        self._closed = False
        super().__init__()
        open_queues.add(self)
        if store:
            store.feeders.add(self)
        if self._exporter:
            # For what earlier processes left, and as Python 3.12 starts no thread at exit.
            self._exporter.worker.nudge()

    def start_afresh(self) -> None:
        self._queue: deque[_Queued] = deque()
        self._encoding = threading.Lock()
        # Each total has one writer at a time: the encoder, or the store.
        self._bytes_queued = self._bytes_settled = 0
        self._failed = self._failed_at_last_flush = 0

    def add(
        self,
        span: EndedSpan,
        *,
        keep: bool = True,
        export: bool = True,
        digests: str | None = None,
    ) -> None:
        """Never waits. `keep` stores the span, and `export` sends it if it is sampled."""
        queue = self._queue
        if self._closed:
            self._count_loss(1, "they ended after wakeline was shut down")
        elif len(queue) < SPANS_PER_STEP:
            queue.append((span, keep, export, digests))
            self._worker.nudge()
        elif len(queue) < MAX_QUEUED:
            queue.append((span, keep, export, digests))
            self._worker.hurry()
            if len(queue) > ENCODE_INLINE_AT:
                self.hand_over(0, most=SPANS_PER_STEP // 4)
        else:
            self._count_loss(1, "they end faster than they can be encoded")

    def hand_over(self, timeout: float, most: int = MAX_QUEUED) -> bool:
        """Encode the queued spans for the store and the exporter, on this thread."""
        with exits.uninterrupted(), acquired(self._encoding, timeout) as held:
            if held:
                queue = self._queue
                for left in range(min(len(queue), most), 0, -SPANS_PER_STEP):
                    taken: list[_Queued] = []
                    try:
                        taken += map(deque.popleft, repeat(queue, min(left, SPANS_PER_STEP)))
                        self._encode(taken)
                    except BaseException:  # an interrupt. The store keeps a repeated span once
                        queue.extendleft(reversed(taken))
                        raise
        return held

    def flush(self, timeout: float) -> bool:
        """True if every span since the last flush is stored and delivered."""
        deadline = time.monotonic() + timeout
        store, exporter = self._store, self._exporter
        done = self.hand_over(timeout)
        # Else the writer starts within its delay, and what a prompt collector has taken by then
        # needs no copy in the outbox.
        if store and timeout < HURRIED_FLUSH:
            store.writer.worker.hurry()
        if exporter:
            done &= exporter.flush(timeout * 0.85 if store else timeout)
        if store:
            done &= store.writer.flush(deadline - time.monotonic())
        failed = self._failed + (exporter.pending.failed if exporter else 0)
        done &= failed == self._failed_at_last_flush
        self._failed_at_last_flush = failed
        return done

    def close(self, timeout: float) -> None:
        """Past the timeout it goes on, within a bound, only while that saves spans."""
        if self._closed:
            return
        self.flush(timeout)
        self._closed = True
        open_queues.discard(self)
        self._worker.stop()
        self.hand_over(MAX_ENCODING)
        if self._exporter:
            self._exporter.close()
        if self._store:
            self._store.feeders.discard(self)

    def _step(self) -> None:
        self.hand_over(math.inf)
        if self._store:
            self._store.writer.worker.hurry()
        elif self._exporter:
            self._exporter.worker.hurry()

    def _encode(self, queued: list[_Queued]) -> None:
        store, exporter = self._store, self._exporter
        rows: list[Row] = []
        encoded: dict[ResourceScope, list[bytes]] = defaultdict(list)
        for span, keep, export, digests in queued:
            try:
                # By identity, since hashing a resource serialises it.
                source = id(span.resource), id(span.instrumentation_scope)
                scope = self._scopes.get(source) or self._add_scope(source, span)
                attributes = (
                    span.attributes if type(span) is PlainSpan else as_dict(span.attributes)
                )
                if store and keep:
                    # Those made with a temporary key would differ from every other process's.
                    lasting = digests if store.engine.key_is_stored else None
                    rows.append(span_row(span, attributes, scope.service, lasting))
                if exporter and export and span.context.trace_flags.sampled:
                    encoded[scope].append(encode_span(span, attributes))
            except Exception as error:
                report("encoding a span", error)
                self._count_loss(1, "they could not be encoded")
        if store and rows:
            self._write(store, rows)
        if exporter:
            for scope, entries in encoded.items():
                for batch in _batches(scope, entries):
                    exporter.add(batch)

    def _add_scope(self, source: tuple[int, int], span: EndedSpan) -> ResourceScope:
        if len(self._scopes) >= MAX_SCOPES:
            self._scopes.clear()
        scope = self._scopes[source] = ResourceScope(span.resource, span.instrumentation_scope)
        return scope

    def _write(self, store: "Store", rows: list[Row]) -> None:
        from wakeline.store import spans

        size = sum(len(row[-3]) + len(row[-2] or "") + ROW_OVERHEAD for row in rows)
        count = len(rows)

        def settled(stored: bool) -> None:
            self._bytes_settled += size
            if not stored:
                self._count_loss(count, store.writer.cause_of_backlog())

        if self._bytes_queued - self._bytes_settled > MAX_UNSTORED:
            self._count_loss(count, store.writer.cause_of_backlog())
        else:
            self._bytes_queued += size
            store.writer.add(Job(partial(spans.insert, rows=rows), settled))
            if count == SPANS_PER_STEP:
                store.writer.worker.hurry()

    def _count_loss(self, count: int, cause: str) -> None:
        self._failed += count
        count_drop("spans", cause, count)


def _batches(scope: ResourceScope, encoded: list[bytes]) -> Iterator[Batch]:
    start = size = 0
    for stop, span in enumerate(encoded):
        if size and size + len(span) > MAX_BATCH_BYTES:
            yield Batch(scope.request(encoded[start:stop]), stop - start)
            start, size = stop, 0
        size += len(span)
    yield Batch(scope.request(encoded[start:]), len(encoded) - start)

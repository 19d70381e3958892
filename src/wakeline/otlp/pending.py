"""The batches that wait for one collector.

They are sent from memory. A copy of each is in the store's outbox until it is delivered, so it
outlives the process, and memory can be let go when the collector falls behind.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from wakeline._runtime.faults import count_drop
from wakeline._runtime.forks import ForkAware
from wakeline.schema.errors import StoreError
from wakeline.store import Tx, outbox
from wakeline.store.engine import Job, in_parts
from wakeline.store.outbox import Batch

if TYPE_CHECKING:
    from wakeline.store import Store

SPILL_AT = 8 << 20  # past this, batches that are safe in the store leave memory
MAX_MEMORY = 64 << 20
BATCH_OVERHEAD = 300
CLAIM_BYTES = 2 << 20
LOOK_EVERY = 30.0  # for what other processes have left


class PendingBatches(ForkAware):
    def __init__(self, store: "Store | None", key: str, label: str) -> None:
        self._store, self._key, self._label = store, key, label
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._queue: deque[Batch] = deque()
        self._spilled = False
        self._look_at = self._trim_at = -math.inf
        self.taken: list[Batch] = []  # being sent
        self.bytes = 0
        self.failed = 0  # spans that were dropped or set aside
        self.problem: str | None = None
        self.unread: StoreError | None = None  # why the outbox could not be read

    def add(self, batch: Batch) -> None:
        batch.added = time.monotonic()
        self._write_ahead(batch)
        self._append([batch])
        self._make_room()

    def is_empty(self) -> bool:
        """With a store, other processes may have left batches."""
        with self._lock:
            return not (self._store or self._queue or self.taken)

    def take(self, added_by: float, max_bytes: int) -> list[Batch]:
        with self._lock:
            queue, taken, size = self._queue, list[Batch](), 0
            while queue and queue[0].added <= added_by and len(taken) < outbox.MAX_PER_CLAIM:
                size += len(queue[0].payload)
                if taken and size > max_bytes:
                    break
                taken.append(queue.popleft())
            self.bytes -= _size(taken)
            self.taken = taken
            return taken

    def put_back(self, batches: Sequence[Batch]) -> None:
        with self._lock:
            self._queue.extendleft(reversed(batches))
            self.bytes += _size(batches)
            self.taken = []

    def replace(self, batch: Batch, parts: Sequence[Batch]) -> None:
        for part in parts:
            self._write_ahead(part)
        self.remove([batch])
        self.put_back(parts)

    def remove(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            batch.settled, batch.payload = True, b""
        self._update(batches, outbox.remove)

    def drop(self, batches: Sequence[Batch], cause: str) -> None:
        self.remove(batches)
        self.count_loss(spans_in(batches), cause)

    def count_loss(self, spans: int, cause: str) -> None:
        self.failed, self.problem = self.failed + spans, cause
        count_drop("spans", cause, spans)

    def set_aside(self, batches: Sequence[Batch], cause: str) -> bool:
        """Keep them for a person. With no working store they are dropped, and this is False."""
        if not self._store or self._store.writer.failure:
            self.drop(batches, cause)
            return False
        self._update(batches, partial(outbox.hand_to, owner=outbox.SET_ASIDE))
        self.failed, self.problem = self.failed + spans_in(batches), cause
        return True

    def release(self) -> None:
        """Leave all to the next process, and count what cannot be left."""
        if self._store:
            self._store.flush_to_leave()
        with self._lock:
            left = [*self.taken, *self._queue]
            self._queue.clear()
            self.bytes = 0
        self._evict(left, "had not taken them at the end, and no store kept them")

    def claim(self) -> bool:
        """Fetch batches that were spilled, or that other processes left."""
        store = self._store
        if not store or not (self._spilled or time.monotonic() >= self._look_at):
            return False
        expected, self._spilled, self.unread = self._spilled, False, None
        batches = []
        try:
            with store.reading(fresh=False) as tx:
                expected = expected or bool(outbox.unattended(tx, self._key))
            if expected:
                with store.transaction(wait=1) as tx:
                    batches = outbox.claim(tx, self._key, CLAIM_BYTES)
        except StoreError as error:
            self._spilled, self.unread = self._spilled or expected, error
            return False
        self._look_at = -math.inf if batches else time.monotonic() + LOOK_EVERY
        self._append(batches)
        return bool(batches)

    def trim(self) -> None:
        """Hold the outbox to its limit. It grows only once something has gone wrong."""
        if self._store and self.problem and time.monotonic() >= self._trim_at:
            self._trim_at = time.monotonic() + LOOK_EVERY
            with suppress(StoreError):
                with self._store.reading(fresh=False) as tx:
                    if not outbox.excess(tx):
                        return
                with self._store.transaction(wait=1) as tx:
                    lost = outbox.trim(tx)
                if lost:
                    self.count_loss(lost, f"the outbox has passed {outbox.MAX_BYTES >> 20} MiB")

    def _append(self, batches: Sequence[Batch]) -> None:
        with self._lock:
            self._queue.extend(batches)
            self.bytes += _size(batches)

    def _make_room(self) -> None:
        oldest = []
        with self._lock:
            while self.bytes > SPILL_AT and (self._queue[0].stored or self.bytes > MAX_MEMORY):
                oldest.append(self._queue.popleft())
                self.bytes -= _size(oldest[-1:])
        if oldest:
            self._evict(oldest, "is not taking them, and no store has room for them")
            self._spilled, self.problem = True, self.problem or f"{self._label} is falling behind"

    def _evict(self, batches: Sequence[Batch], why_lost: str) -> None:
        lost = [batch for batch in batches if not batch.stored]
        self._update([p for p in batches if p.stored], partial(outbox.hand_to, owner=outbox.FREE))
        if lost:
            self.drop(lost, f"the collector at {self._label} {why_lost}")

    def _write_ahead(self, batch: Batch) -> None:
        def write(tx: Tx) -> None:
            if not batch.settled:
                outbox.put(tx, self._key, self._label, batch)

        def written(stored: bool) -> None:
            batch.stored = stored

        if self._store:
            self._store.writer.add(Job(write, written))

    def _update(self, batches: Sequence[Batch], change: Callable[..., None]) -> None:
        if self._store:
            for ids in in_parts([batch.id for batch in batches], outbox.MAX_PER_CLAIM):
                work = partial(change, ids=ids)
                # No loss is counted if this fails: the spans are then only sent twice.
                self._store.writer.add(Job(work, lambda stored: None))


def spans_in(batches: Sequence[Batch]) -> int:
    return sum(batch.spans for batch in batches)


def _size(batches: Sequence[Batch]) -> int:
    return sum(len(batch.payload) + BATCH_OVERHEAD for batch in batches)

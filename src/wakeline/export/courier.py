"""Deliver encoded spans to one collector, at least once.

Parcels are sent from memory. A copy of each waits in the store's outbox until it is delivered, so
it outlives the process, and memory can be let go when the collector falls behind.
"""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from wakeline.diagnostics.faults import count_drop, report, warn_once
from wakeline.diagnostics.modules import COMMS
from wakeline.export.answers import Answer, Transport, Verdict, connect, import_before_exit
from wakeline.export.endpoint import Destination
from wakeline.schema.errors import StoreError
from wakeline.store import Store, Tx, outbox
from wakeline.store.engine import Busy
from wakeline.store.forks import ForkAware
from wakeline.store.outbox import Parcel
from wakeline.store.worker import Worker
from wakeline.store.writer import Job

DELAY = 1.0
MAX_REQUEST = 2 << 20  # half of what receivers commonly take
SPILL_AT = 8 << 20  # past this, parcels that are safe in the store leave memory
MAX_MEMORY = 64 << 20
PARCEL_OVERHEAD = 300
FIRST_BACKOFF, MAX_BACKOFF, MAX_RETRY_AFTER = 0.5, 30.0, 300.0
PATIENCE = 1.3  # at the end, for a collector that takes nothing
MAX_CLOSE = 5.0  # and for one that does; Docker kills 10 s after SIGTERM
LOOK_EVERY = 30.0  # for what other processes have left

# A parent's connections. Closing them in a child could end the parent's sessions.
_inherited: list[Transport] = []


class Courier(ForkAware):
    def __init__(
        self,
        destination: Destination,
        store: Store | None,
        meant_for: outbox.Waiting | None = None,
    ) -> None:
        """With `meant_for`, it sends the spans that wait for that endpoint, as a person asked."""
        self._destination, self._store = destination, store
        self._key = meant_for.endpoint if meant_for else destination.key
        self._label = meant_for.label if meant_for else destination.label
        self._transport: Transport | None = None
        self._max_request = MAX_REQUEST
        if destination.protocol == "grpc":
            import_before_exit()
        self.worker = Worker("export", self._step, DELAY)
        super().__init__()

    def start_afresh(self) -> None:
        if self._transport:
            _inherited.append(self._transport)
        self._transport = None
        self._lock = threading.RLock()
        self._parcels: deque[Parcel] = deque()
        self._sending: list[Parcel] = []
        self._bytes = 0
        self._backoff = self._down_since = self._retry_at = self._throttled_until = 0.0
        self._look_at = self._trim_at = self._accepted_at = -math.inf
        self._closed = self._spilled = False
        self._unread: StoreError | None = None  # why the outbox could not be read
        self.delivered = self.failed = 0  # spans; the failed were dropped or set aside
        self.problem: str | None = None

    def post(self, parcel: Parcel) -> None:
        parcel.posted = time.monotonic()
        self._write_ahead(parcel)
        self._queue([parcel])
        self._make_room()
        if self._bytes >= self._max_request and not self._backoff:
            self.worker.hurry()
        else:
            self.worker.nudge()

    def flush(self, timeout: float) -> bool:
        """Whether nothing waits any more. A collector that is down is tried until the timeout."""
        deadline = time.monotonic() + timeout
        while not self._closed:
            self._retry_at = self._throttled_until
            if not self.worker.step_now(deadline - time.monotonic()):
                return False
            if not self._backoff and not isinstance(self._unread, Busy):
                return self._unread is None
            pause = max(FIRST_BACKOFF, self._throttled_until - time.monotonic())
            if time.monotonic() + pause >= deadline:
                return False
            time.sleep(pause)
        return False

    def close(self) -> None:
        """Leave what is undelivered to the next process, and count what cannot be left."""
        # A collector that is working through a burst is worth waiting for.
        deadline = time.monotonic() + MAX_CLOSE
        while (wait := min(self._accepted_at + PATIENCE, deadline) - time.monotonic()) > 0:
            if self.flush(wait) or self._backoff or self._unread:
                break
        if self._store:
            self._store.flush_to_leave()
        self._closed = True
        self.worker.stop()
        with self._lock:
            left, idle = [*self._sending, *self._parcels], not self._sending
            self._parcels.clear()
            self._bytes = 0
        self._leave([p for p in left if p.stored], outbox.FREE)
        if lost := [parcel for parcel in left if not parcel.stored]:
            self._drop(lost, f"{self._name} had not taken them at the end, and no store kept them")
        if idle and (transport := self._transport):
            self._transport = None
            transport.shutdown()

    @property
    def _name(self) -> str:
        return f"the collector at {self._destination.label}"

    def _step(self) -> float | None:
        self._trim()
        # Parcels that arrive meanwhile wait for the next step, so that a flush can end.
        until = time.monotonic()
        while not self._closed:
            if (wait := self._retry_at - time.monotonic()) > 0:
                return wait
            if parcels := self._take(until):
                self._settle(parcels, self._send(parcels))
                self._sending = []
            elif self._claim():
                until = time.monotonic()
            else:
                self._backoff = 0
                return DELAY if self._parcels or self._unread else LOOK_EVERY
        return None

    def _take(self, until: float) -> list[Parcel]:
        with self._lock:
            parcels, taken, size = self._parcels, list[Parcel](), 0
            while parcels and parcels[0].posted <= until and len(taken) < outbox.MAX_PER_CLAIM:
                size += len(parcels[0].payload)
                if taken and size > self._max_request:
                    break
                taken.append(parcels.popleft())
            self._bytes -= _weight(taken)
            self._sending = taken
            return taken

    def _send(self, parcels: Sequence[Parcel]) -> Answer:
        request, started = b"".join(parcel.payload for parcel in parcels), time.monotonic()
        try:
            self._transport = self._transport or connect(self._destination)
            answer = self._transport.send(request)
        except Exception as error:
            report("exporting spans", error)
            answer = Answer(Verdict.RETRY, f"the exporter raised {type(error).__name__}")
        if COMMS.on:
            seconds, verdict = time.monotonic() - started, answer.verdict.name.lower()
            fields = {"spans": _spans(parcels), "bytes": len(request), "seconds": seconds}
            COMMS.write("export.batch", verdict=verdict, **fields)
        return answer

    def _settle(self, parcels: list[Parcel], answer: Answer) -> None:
        verdict, said = answer.verdict, f"{self._name} answered with {answer.cause}"
        if verdict is Verdict.RETRY:
            self._queue(parcels, first=True)
            self._back_off(answer)
            return
        self._backoff = 0
        if verdict is Verdict.ACCEPTED:
            self._forget(parcels)
            self._accepted_at = time.monotonic()
            rejected = min(max(answer.rejected, 0), _spans(parcels))
            self.delivered += _spans(parcels) - rejected
            if answer.cause:
                warn_once(("partial", self._key), "%s says: %r", self._name, answer.cause)
            if rejected:
                self._count_loss(rejected, f"{self._name} accepted only a part of a batch")
        elif verdict is Verdict.TOO_LARGE and _spans(parcels) > 1:
            self._max_request = sum(len(parcel.payload) for parcel in parcels) // 2
            self._queue(parcels if len(parcels) > 1 else self._halve(parcels[0]), first=True)
        elif verdict is Verdict.TOO_LARGE:
            self._max_request = len(parcels[0].payload) // 2
            self._drop(parcels, f"a single span is too large: {said}")
        elif verdict is Verdict.REFUSED and self._store and not self._store.writer.failure:
            self._leave(parcels, outbox.SET_ASIDE)
            self.failed, self.problem = self.failed + _spans(parcels), said
            message = (
                "wakeline cannot export: %s. The spans wait in the store for `wakeline export`."
            )
            warn_once(("refused", said), message, said)
        else:
            self._drop(parcels, said)

    def _back_off(self, answer: Answer) -> None:
        now = time.monotonic()
        if not self._backoff:
            self._down_since = now
        # As long again as the outage so far: that doubles, however often a flush tries in between.
        self._backoff = min(max(now - self._down_since, FIRST_BACKOFF), MAX_BACKOFF)
        self._throttled_until = now + min(answer.retry_after or 0, MAX_RETRY_AFTER)
        self._retry_at = max(now + self._backoff * random.uniform(0.8, 1.2), self._throttled_until)
        self.problem = f"{self._name} is unavailable ({answer.cause})"
        place = "the store" if self._store else "memory"
        message = "wakeline cannot export: %s. Spans wait in %s, and are sent when it returns."
        warn_once(("unavailable", self._key), message, self.problem, place)

    def _halve(self, parcel: Parcel) -> list[Parcel]:
        from wakeline.export.payloads import part

        middle = parcel.spans // 2
        halves = [
            Parcel(part(parcel.payload, start, stop), stop - start, created_ns=parcel.created_ns)
            for start, stop in ((0, middle), (middle, parcel.spans))
        ]
        for half in halves:
            self._write_ahead(half)
        self._forget([parcel])
        return halves

    def _queue(self, parcels: Sequence[Parcel], *, first: bool = False) -> None:
        with self._lock:
            if first:
                self._parcels.extendleft(reversed(parcels))
                self._sending = []
            else:
                self._parcels.extend(parcels)
            self._bytes += _weight(parcels)

    def _make_room(self) -> None:
        spilled, dropped = list[Parcel](), list[Parcel]()
        with self._lock:
            while self._bytes > SPILL_AT and (self._parcels[0].stored or self._bytes > MAX_MEMORY):
                parcel = self._parcels.popleft()
                self._bytes -= _weight([parcel])
                (spilled if parcel.stored else dropped).append(parcel)
        if spilled:
            self._leave(spilled, outbox.FREE)
            self._spilled = True
        if dropped:
            self._drop(dropped, f"{self._name} is not taking them, and no store has room for them")

    def _claim(self) -> bool:
        """Fetch parcels that were spilled, or that other processes left."""
        store = self._store
        if not store or not (self._spilled or time.monotonic() >= self._look_at):
            return False
        expected, self._spilled, self._unread = self._spilled, False, None
        parcels = []
        try:
            with store.reading(fresh=False) as tx:
                expected = expected or bool(outbox.unattended(tx, self._key))
            if expected:
                with store.transaction(wait=1) as tx:
                    parcels = outbox.claim(tx, self._key, MAX_REQUEST)
        except StoreError as error:
            self._spilled, self._unread = self._spilled or expected, error
            return False
        self._look_at = 0 if parcels else time.monotonic() + LOOK_EVERY
        self._queue(parcels)
        return bool(parcels)

    def _trim(self) -> None:
        if self._store and self.problem and time.monotonic() >= self._trim_at:
            self._trim_at = time.monotonic() + LOOK_EVERY
            with suppress(StoreError):
                with self._store.transaction(wait=1) as tx:
                    lost = outbox.trim(tx)
                if lost:
                    self._count_loss(lost, f"the outbox has passed {outbox.MAX_BYTES >> 20} MiB")

    def _write_ahead(self, parcel: Parcel) -> None:
        def write(tx: Tx) -> None:
            if not parcel.settled:
                outbox.put(tx, self._key, self._label, parcel)

        def written(stored: bool) -> None:
            parcel.stored = stored

        if self._store:
            self._store.writer.add(Job(write, written))

    def _leave(self, parcels: Sequence[Parcel], owner: str) -> None:
        self._update(parcels, lambda tx, ids: outbox.hand_to(tx, owner, ids))

    def _forget(self, parcels: Sequence[Parcel]) -> None:
        for parcel in parcels:
            parcel.settled, parcel.payload = True, b""
        self._update(parcels, outbox.remove)

    def _update(self, parcels: Sequence[Parcel], change: Callable[..., None]) -> None:
        if self._store:
            ids, most = [parcel.id for parcel in parcels], outbox.MAX_PER_CLAIM
            for start in range(0, len(ids), most):
                # If this is lost, the spans are only sent twice.
                work = partial(change, ids=ids[start : start + most])
                self._store.writer.add(Job(work, lambda stored: None))

    def _drop(self, parcels: Sequence[Parcel], cause: str) -> None:
        self._forget(parcels)
        self._count_loss(_spans(parcels), cause)

    def _count_loss(self, spans: int, cause: str) -> None:
        self.failed, self.problem = self.failed + spans, cause
        count_drop("spans", cause, spans)


def _spans(parcels: Sequence[Parcel]) -> int:
    return sum(parcel.spans for parcel in parcels)


def _weight(parcels: Sequence[Parcel]) -> int:
    return sum(len(parcel.payload) + PARCEL_OVERHEAD for parcel in parcels)
